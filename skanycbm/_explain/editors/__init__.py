"""How a concept is taken out of an input or put into it, and what the control for that is."""
