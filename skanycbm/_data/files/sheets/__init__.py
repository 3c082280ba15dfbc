"""Tables in spreadsheets: bytes to a grid, the grid to columns, and columns to values."""
