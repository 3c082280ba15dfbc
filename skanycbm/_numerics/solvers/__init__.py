"""The other solvers, one to a file."""
