"""A fleet's files one by one, unread, so that workers can read those that are new."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nilm_etl.batch.identity import digest, source_name
from nilm_etl.core.paths import as_location, one_or_many
from nilm_etl.homes.reading import Homes, find_houses, read_exports
from nilm_etl.lake.delivered_files import file_digest
from nilm_etl.meters import Files, MeterOptions
from nilm_etl.meters.files import meter_files
from nilm_etl.sources.files import LocalFile
from nilm_etl.sources.tree import files_at


class HomesFile(NamedTuple):
    """An export, or one house of a public data set."""

    name: str
    fingerprint: str  # changes with the file, and with how it is read
    read: Callable[[], Homes]
    modified_ns: int = 0
    digest: str | None = None  # of an export


def list_deliveries(files: Files, options: MeterOptions | None = None) -> dict[str, list[HomesFile]]:
    """The files of each source, by a digest of its name. A folder may be empty."""
    sources = one_or_many(files)
    return {digest(source_name(it)): _files_of(as_location(it), options or MeterOptions()) for it in sources}


def _files_of(source: str, options: MeterOptions) -> list[HomesFile]:
    listed = files_at(source)
    if houses := find_houses(listed):
        digests = list(map(file_digest, listed))
        return [
            HomesFile(site, digest(repr((site, digests))), partial(Homes, {site: read}))
            for site, read in houses.items()
        ]
    given = sorted((name, value) for name, value in vars(options).items() if value is not None)
    return [
        HomesFile(
            it.file.origin,
            digest(repr((file_digest(it.file), given))),
            partial(read_exports, [it], options),
            int(it.file.stamp) if isinstance(it.file, LocalFile) else 0,
            file_digest(it.file),
        )
        for it in (meter_files(source, listed) if listed else ())
    ]
