"""Noise reports: a deployment's spectra, levels, pulses and events, split by source."""
