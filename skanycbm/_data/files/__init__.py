"""Layer folders, archives and spreadsheets, and writing a file whole or not at all."""
