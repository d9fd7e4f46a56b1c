"""A pure-NumPy reference implementation of each kernel: its specification and its test oracle."""
