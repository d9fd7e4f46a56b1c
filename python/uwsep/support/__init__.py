"""Utilities for every layer: errors, validation, file parsing, atomic writes and parallelism."""
