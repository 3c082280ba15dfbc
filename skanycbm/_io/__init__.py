"""Layer folders, archives and spreadsheets."""
