"""The engine of the eraser."""
