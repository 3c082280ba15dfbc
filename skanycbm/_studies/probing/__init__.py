"""The layer study: its plan, folds, fits and cautions."""
