"""The one error type for input that cannot be used."""


class InputError(ValueError):
    """The caller's data or options cannot be used. The message names the cause and, where known, the fix."""
