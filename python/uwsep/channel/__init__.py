"""The acoustic channel: bubbly water, propagation, mixing and noise."""
