"""The folder of a simulation, which replaces its own earlier files and no others."""

import csv
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder
from nilm_etl.core.paths import Location, local_path
from nilm_etl.simulation.appliances import APPLIANCES, file_stem

_NOTICE = "SIMULATED.txt"
_CHECKSUMS = ".simulated"  # a line for each file that we write; a later line overrules an earlier
_UNFINISHED = "-"  # stands for the checksum while the file is written

_STEMS = "|".join(map(file_stem, [*APPLIANCES, "mains"]))
_FIRST_RELEASE_RECORDING = re.compile(rf"(?P<site>site-\d+)/(?P<stem>{_STEMS})-\d+\.(?:flac|csv)")
_FIRST_RELEASE_CONSTANTS = {
    "voltage_column": "0",
    "current_column": "1",
    "voltage_scale": "512.0",
    "current_scale": "256.0",
    "kind": "mains",
}
_FIRST_RELEASE_TRUTH = {
    "truth/events.csv": b"site,time,recording,offset_s,switch,label,delta_power_w\n",
    "truth/energy.csv": b"site,time,appliance,energy_wh\n",
}


class SimulationFolder:
    def __init__(self, location: Location, names: Iterable[str]) -> None:
        """Raises InputError, before anything is written, unless all of `names` are free or still ours."""
        self.path = local_path(location, "The folder of a simulation")
        check_folder(self.path, {})
        if not (self.path / _NOTICE).exists() and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} already holds other files. Simulate into a new or empty folder.")
        self._checksums = self._read_checksums()
        self._names = set(names)
        for name in sorted(name for name in self._names if (self.path / name).exists()):
            if name in self._checksums and not self._is_ours(name):
                raise InputError(f"{self.path / name} was edited since: move it, or simulate elsewhere.")
            check_folder(self.path, {name: partial(self._is_listed, name)})
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / _NOTICE).exists():
            (self.path / _NOTICE).write_text("The recordings here are simulated, not measured.\n")
        if not (self.path / _CHECKSUMS).exists():
            self._record(self._checksums)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        assert name in self._names
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        self._record({name: _UNFINISHED})
        yield self.path / name
        self._record({name: _checksum(self.path / name)})

    def remove_stale(self) -> None:
        """Remove what earlier simulations wrote and this one did not, unless someone has changed it."""
        for name in [name for name in self._checksums.keys() - self._names if self._is_ours(name)]:
            (self.path / name).unlink()
            with suppress(OSError):  # stops at the first folder that holds anything
                for folder in Path(name).parents[:-1]:
                    (self.path / folder).rmdir()

    def _record(self, checksums: dict[str, str]) -> None:
        with (self.path / _CHECKSUMS).open("a", encoding="utf-8") as file:
            file.writelines(f"{checksum} {name}\n" for name, checksum in checksums.items())

    def _is_listed(self, name: str, _: IO[bytes]) -> bool:
        return name in self._checksums

    def _is_ours(self, name: str) -> bool:
        path, checksum = self.path / name, self._checksums[name]
        is_inside = path.is_file() and not path.is_symlink() and self.path.resolve() in path.resolve().parents
        return is_inside and (checksum == _UNFINISHED or checksum == _checksum(path))

    def _read_checksums(self) -> dict[str, str]:
        if not (self.path / _CHECKSUMS).exists():
            return {name: _checksum(self.path / name) for name in _first_release_files(self.path)}
        lines = (self.path / _CHECKSUMS).read_text(encoding="utf-8").splitlines()
        return {name: checksum for checksum, _, name in (line.partition(" ") for line in lines)}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _first_release_files(folder: Path) -> Iterator[str]:
    """Release 0.1.0 kept no checksums, so its files are known by their names and columns."""
    names = (path.relative_to(folder).as_posix() for path in folder.glob("site-*/*"))
    recordings = {name for name in names if _FIRST_RELEASE_RECORDING.fullmatch(name)}
    yield from recordings
    for name, header in _FIRST_RELEASE_TRUTH.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            yield from [name] * (file.readline() == header)
    with suppress(OSError, UnicodeError, csv.Error), (folder / "manifest.csv").open(encoding="utf-8") as text:
        rows = list(csv.DictReader(text))
        if rows and all(row.get("path") in recordings and _is_as_simulated(row) for row in rows):
            yield "manifest.csv"


def _is_as_simulated(row: dict[str, str]) -> bool:
    named = _FIRST_RELEASE_RECORDING.fullmatch(row["path"])
    assert named
    labels = {file_stem(label): label for label in APPLIANCES}
    expected = _FIRST_RELEASE_CONSTANTS | {"site": named["site"], "label": labels.get(named["stem"])}
    free = ("path", "sample_rate", "start_time")
    return all(column in free or cell == expected.get(column, ...) for column, cell in row.items())
