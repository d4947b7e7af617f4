"""What makes a source, and a recording, the same from one run to the next."""

import os
from collections.abc import Iterator
from hashlib import blake2b

from nilm_etl.lake.storage import Location
from nilm_etl.sources import Recording, SourceOptions, list_recordings, without_credentials


def resolved(source: Location) -> str:
    """One spelling for a local source. A linked file keeps its own name, which is its recording's."""
    text = os.fspath(source).removeprefix("file://")
    if "://" in text or not os.path.exists(path := os.path.expanduser(text)):
        return text
    folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def source_name(source: Location) -> str:
    """The source as the lake and the scores record it."""
    return without_credentials(resolved(source)).rstrip("/")


def recordings_outside(source: Location, options: SourceOptions | None, own: str) -> Iterator[Recording]:
    """The source's recordings, less our `own` output, which may lie within the source."""
    own = f"{source_name(own)}/"
    return (
        found
        for found in list_recordings(resolved(source), options)
        if not f"{found.origin}/".startswith(own)
    )


def recording_key(recording: Recording) -> str:
    within_file = "" if recording.id == recording.file.path else recording.id
    return digest(f"{recording.origin}\n{within_file}")


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
