"""Running a function or a network over inputs, and reading what it gives."""
