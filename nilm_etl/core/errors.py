"""The error for input that cannot be used."""


class InputError(ValueError):
    """The caller's data or options cannot be used. The message names the cause and, where known, the fix."""


class ReaderError(InputError):
    """One of our readers broke on a file, which says nothing about the file."""

    @classmethod
    def of(cls, error: Exception) -> "ReaderError":
        return cls(f"this is our fault, not the file's; please report it: {type(error).__name__}: {error}")
