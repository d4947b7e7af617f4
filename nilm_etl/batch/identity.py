"""What makes a recording the same from one run to the next."""

from collections.abc import Iterator
from hashlib import blake2b

from nilm_etl.core.paths import Location, as_text
from nilm_etl.sources import Recording, SourceOptions, list_recordings, source_location


def recordings_outside(source: Location, options: SourceOptions | None, own: str) -> Iterator[Recording]:
    """The source's recordings, less our `own` output, which may lie within the source."""
    own = f"{source_location(own)}/"
    return (found for found in list_recordings(source, options) if not f"{found.origin}/".startswith(own))


def source_name(source: Location) -> str:
    """A source as the column `source` has it."""
    return as_text(source_location(source))


def recording_key(recording: Recording) -> str:
    return digest(recording.origin)


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
