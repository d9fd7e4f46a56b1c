"""Masks from clustered level and phase differences."""
