"""Solvers, statistics, blocks and threads, on plain arrays. It imports no other room."""
