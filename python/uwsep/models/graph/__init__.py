"""Exporting a PyTorch module as a graph of operators, and running it without PyTorch."""
