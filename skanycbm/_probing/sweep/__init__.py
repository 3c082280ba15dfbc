"""Fitting probes over layers and folds, for both the layer and the transfer study."""
