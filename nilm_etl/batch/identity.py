"""What makes a recording the same from one run to the next."""

from collections.abc import Iterator
from hashlib import blake2b

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_text
from nilm_etl.sources import Recording, SourceOptions, list_recordings, source_location


def recordings_outside(source: Location, options: SourceOptions | None, own: str) -> Iterator[Recording]:
    """The source's recordings, less our `own` output, which may lie within the source."""
    own = f"{source_location(own)}/"
    listed = list_recordings(source, options, default_kind="appliance")
    return (found for found in listed if not f"{found.origin}/".startswith(own))


def check_apart(source: Location, lake: Location) -> None:
    """A folder that has become a lake is no longer read as a source."""
    if source_name(source) == source_name(lake):
        raise InputError(f"{source_name(source)} is the source: give the lake a folder of its own")


def source_name(source: Location) -> str:
    """A source as the column `source` has it."""
    return as_text(source_location(source))


def recording_key(recording: Recording) -> str:
    return digest(recording.origin)


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
