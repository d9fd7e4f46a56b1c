"""Training the embedding network of deep clustering."""
