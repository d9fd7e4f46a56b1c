"""Named stems from a trained network."""
