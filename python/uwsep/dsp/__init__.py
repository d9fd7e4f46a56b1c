"""Signal processing, and typed wrappers of the compiled kernels that validate their input."""
