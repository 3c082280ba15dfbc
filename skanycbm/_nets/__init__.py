"""The maps ψc and ψy as torch modules, trained through skorch."""
