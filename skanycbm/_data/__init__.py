"""Layers in memory or on disk, training examples and their folds."""
