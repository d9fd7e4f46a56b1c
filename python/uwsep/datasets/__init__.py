"""Stored datasets and directories of recordings."""
