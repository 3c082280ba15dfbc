"""The user's frozen head: calling it, checking it, and what its outputs mean."""
