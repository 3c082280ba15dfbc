"""The study of what a model leans on that it should not."""
