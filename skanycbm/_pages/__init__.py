"""The pages on which a person corrects a model and teaches it concepts."""
