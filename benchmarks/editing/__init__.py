"""`check_model`: its intervals, its cost, and two real checks."""
