"""The frequency-domain solver."""
