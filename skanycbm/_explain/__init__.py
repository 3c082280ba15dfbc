"""`explain_model`, which composes the features below it into one report and one folder."""
