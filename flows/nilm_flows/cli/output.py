"""How a command ends: with what it made, the next step, and an exit status."""

import errno
import shlex
import tempfile
import traceback

import typer

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_flows.cli.status_line import status_line

OUR_FAULT = 1
UNUSABLE_INPUT = 2
SOME_SET_ASIDE = 3
INTERRUPTED = 130

_NO_SPACE = "Free some disk space, and run the command again."
_NO_RIGHT = "Check the file's and its folder's permissions, or name another place."
_ADVICE = {
    errno.ENOENT: "Check the name, and the folder that you are in.",
    errno.EACCES: _NO_RIGHT,
    errno.EPERM: _NO_RIGHT,
    errno.EROFS: _NO_RIGHT,
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EISDIR: "Name a file, not a folder.",
    errno.ENOTDIR: "Name a folder, not a file.",
    errno.EEXIST: "Name another place.",
    errno.EMFILE: "Raise the limit with `ulimit -n`, or give fewer --workers.",
}


def say(text: object, *, err: bool = False, nl: bool = True) -> None:
    """Print a result. Commands print through this, which clears the status line first."""
    with status_line.cleared():
        typer.echo(text, err=err, nl=nl)


def finish(summary: object, *next_steps: str, set_aside: object = None) -> None:
    """Print what was made and what may come next. The exit status says whether anything was set aside."""
    say(summary)
    for number, step in enumerate(next_steps):
        say(f"{'  or' if number else 'Next'}: {step}")
    if set_aside:
        raise typer.Exit(SOME_SET_ASIDE)


def call(*words: object, **options: object) -> str:
    """A call of `nilm` that can be pasted into a shell. Options that are None are left out."""
    for name, value in options.items():
        words += () if value is None else (f"--{name.replace('_', '-')}", value)
    return shlex.join(["nilm", *(without_credentials(str(word)) for word in words)])


def update_energy(lake: str, *, of_readings: bool = False) -> str:
    """The step after any change to a lake's mains. Without its model, a history would lose its names."""
    command = ["readings"] * of_readings + ["disaggregate"]
    return f"{call(*command, lake=lake, model='MODEL')}    (with no model yet, leave out --model)"


def report_error(error: Exception) -> int:
    """Say what went wrong and what to do. Returns the exit status."""
    status = UNUSABLE_INPUT
    if isinstance(error, OSError) and error.errno in _ADVICE:
        where = f": {error.filename}" if error.filename else ""
        message = f"{error.strerror}{where}. {_ADVICE[error.errno]}"
    elif isinstance(error, InputError | OSError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "there is not enough memory. Give fewer --workers, or use a larger machine."
    else:
        status = OUR_FAULT
        with tempfile.NamedTemporaryFile("w", prefix="nilm-error-", suffix=".txt", delete=False) as details:
            details.write(without_credentials("".join(traceback.format_exception(error))))
        message = (
            f"nilm failed in a way that it did not foresee: {type(error).__name__}: {error}\n"
            f"Please report this, with the command and the file {details.name}"
        )
    say(f"Error: {without_credentials(message)}", err=True)
    return status
