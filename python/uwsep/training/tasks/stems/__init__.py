"""Training the network that separates named stems."""
