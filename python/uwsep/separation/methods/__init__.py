"""The separation methods, one module or package each."""
