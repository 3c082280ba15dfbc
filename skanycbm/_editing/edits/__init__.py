"""The edits that make versions of an input, and their files."""
