"""Concept tables from phrases, by a model that judges each input."""
