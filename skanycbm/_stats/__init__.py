"""Ranking metrics, intervals and tests, on plain arrays."""
