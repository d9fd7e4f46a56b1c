"""Separating live streams, from an iterable of blocks or from a pipe."""
