"""The page on which an expert corrects an AnyCBM."""
