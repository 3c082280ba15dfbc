"""Concepts without labels."""
