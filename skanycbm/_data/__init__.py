"""What users bring: layers, concept tables, inputs and the files that hold them."""
