"""`fix_model`: tuning a network until edits no longer change its answers."""
