"""Logistic and ridge regression on plain arrays. Nothing here imports the rest of the package."""
