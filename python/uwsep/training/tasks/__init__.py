"""The data, loss and validation of each kind of network."""
