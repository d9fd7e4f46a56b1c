"""The separation methods, the block driver that runs them, and batch processing."""
