"""`extract_layers`: from inputs to a stack of a network's layers."""
