"""Separation after inverting the nonlinear bubble channel."""
