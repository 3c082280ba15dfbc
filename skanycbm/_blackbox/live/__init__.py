"""The edits that an estimator's `attach` makes inside a running network."""
