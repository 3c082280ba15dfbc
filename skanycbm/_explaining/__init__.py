"""`explain_model`, which composes the package's other pieces into one report."""
