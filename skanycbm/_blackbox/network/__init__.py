"""Loading and running a torch network, and finding its layers, axes and padding."""
