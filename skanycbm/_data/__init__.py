"""Layer stacks, concept tables, extraction and file reading."""
