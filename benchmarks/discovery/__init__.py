"""Concepts without people's labels: from a dictionary of a layer, and from phrases."""
