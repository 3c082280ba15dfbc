"""What running the user's model costs: extracting its layers, and editing it live."""
