"""Masks from clustered embeddings."""
