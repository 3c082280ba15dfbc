"""The user's network: finding its layers, reading their rows and pooling them."""
