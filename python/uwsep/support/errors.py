"""The exception for invalid user input."""


class InputError(ValueError):
    """An invalid argument or file. The message names the cause and the remedy."""
