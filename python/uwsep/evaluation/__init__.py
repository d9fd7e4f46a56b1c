"""Separation metrics, and the evaluation of tracks and models."""
