"""One module per command. Each parses its arguments, calls the API and prints the result."""
