"""The errors that users are meant to read."""


class InputError(ValueError):
    """Bad input or options. The message names the file, the cause and the remedy."""
