"""Where in an input a concept is read."""
