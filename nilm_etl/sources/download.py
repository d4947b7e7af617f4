"""Downloads public archives and checks them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.core.progress import log
from nilm_etl.sources import limits
from nilm_etl.sources.files import storage_errors

_PROGRESS_LINES = 20
_SILENCE_LIMIT_S = 60


class Download(NamedTuple):
    url: str
    md5: str
    file_name: str
    credit: str


DOWNLOADS: Mapping[str, Download] = {
    "plaid": Download(
        "https://ndownloader.figshare.com/files/21003861",
        "ee15998c3241933d81bea6ad5c3cb059",
        "plaid-2017.zip",
        "PLAID, 2017 edition: Gao et al. 2014, Medico et al. 2020, doi 10.6084/m9.figshare.11605215.v1",
    )
}


@dataclass(frozen=True)
class FetchSummary:
    path: Path
    credit: str

    def __str__(self) -> str:
        return (
            f"{self.path} is complete and its checksum is right.\n{self.credit}\n"
            f"It reads as it stands: nilm ingest {self.path} --lake lake"
        )


def fetch(
    archive: str, folder: str | os.PathLike[str], *, url: str | None = None, md5: str | None = None
) -> FetchSummary:
    """Download a public archive, unless it is there already.

    Parameters
    ----------
    archive : {"plaid"}
        The public archive to download.
    folder : path
        A local folder, made if need be.
    url, md5 : str, optional
        The address and checksum of a mirror's copy.

    Returns
    -------
    FetchSummary
        The file's `path`, and the `credit` that its authors are due.

    Raises
    ------
    InputError
        If the archive is unknown or its checksum is wrong.
    OSError
        If the download fails.
    """
    import pooch

    if archive.lower() not in DOWNLOADS:
        raise InputError(f"there is no download of {archive!r}; choose from: {', '.join(DOWNLOADS)}")
    known = DOWNLOADS[archive.lower()]
    url, md5 = url or known.url, md5 or known.md5
    downloader = pooch.HTTPDownloader(_Progress(), chunk_size=limits.MB, timeout=_SILENCE_LIMIT_S)
    pooch.get_logger().setLevel("WARNING")  # it would log the URL in full
    with storage_errors(without_credentials(url)):
        try:
            path = pooch.retrieve(
                url, f"md5:{md5}", known.file_name, os.fspath(folder), downloader=downloader
            )
        except ValueError as error:
            cause = without_credentials(str(error))
            raise InputError(f"{cause} Try again, or give a mirror's --url and --md5.") from None
    return FetchSummary(Path(path), known.credit)


class _Progress:
    """The progress bar that pooch drives, as log lines."""

    total = _done = 0

    def update(self, count: int) -> None:
        step = max(self.total // _PROGRESS_LINES, 16 * limits.MB)
        before, self._done = self._done, self._done + count
        if before == 0 or before // step < self._done // step:
            log.info("Downloading: %.0f of %.0f MB", min(self._done, self.total) / 1e6, self.total / 1e6)

    def reset(self) -> None:
        """pooch resets and fills the bar when it is done, which gives the last line."""
        self._done = 0

    def close(self) -> None:
        log.info("Checking the checksum")
