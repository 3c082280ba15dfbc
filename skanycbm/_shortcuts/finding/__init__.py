"""`find_shortcuts`."""
