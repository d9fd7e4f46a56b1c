"""The finite-difference time-domain solver."""
