"""The page on which an expert corrects a model."""
