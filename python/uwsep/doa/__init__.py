"""Direction-of-arrival estimation for hydrophone arrays."""
