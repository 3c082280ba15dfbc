"""The encoder and the decoder as torch modules, trained through skorch."""
