"""Networks that map waveforms to waveforms."""
