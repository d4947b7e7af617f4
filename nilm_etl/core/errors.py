"""The error for input that cannot be used."""


class InputError(ValueError):
    """The caller's data or options cannot be used. The message names the cause and, where known, the fix."""


class MissingOptions(InputError):
    """Options would make a file usable. The message is for the command line, and `cause` is for anyone."""

    def __init__(self, message: str, cause: str = "", options: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.cause, self.options = cause, options


class ReaderError(InputError):
    """One of our readers broke on a file, which says nothing about the file."""

    @classmethod
    def of(cls, error: Exception) -> "ReaderError":
        return cls(f"this is our fault, not the file's; please report it: {type(error).__name__}: {error}")
