"""What a model leans on that it should not: finding it, and erasing it from a layer."""
