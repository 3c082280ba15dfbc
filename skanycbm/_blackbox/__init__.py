"""The user's model: running it, extracting from it, editing it live, and calling its head."""
