"""The network that separates named stems."""
