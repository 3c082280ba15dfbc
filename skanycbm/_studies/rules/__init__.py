"""Short rules that imitate a black box."""
