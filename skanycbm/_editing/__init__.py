"""Edits of a model's inputs, and checking a model on them."""
