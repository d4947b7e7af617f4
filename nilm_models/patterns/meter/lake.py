"""A lake's energy as meters: a site is a meter, and each of its appliances a load."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import open_lake
from nilm_etl.lake.site_tables import month_files, read_months, read_table
from nilm_etl.lake.store.ledger import MARKER
from nilm_etl.meters import Readings

OTHERS = "other appliances"
_UNNAMED = "unnamed site"
_MOST_APPLIANCES = 24  # a year of minutes takes 4 MB for each, and a site can have hundreds of numbered loads


@dataclass(frozen=True)
class LakeSite:
    lake: Storage
    site: str | None

    def read(self, timezone: str | None, wanted: Collection[str]) -> Readings:
        """A row for each recorded minute. The smallest appliances are summed, unless they are `wanted`."""
        columns = ["time", "appliance", "energy_wh"]
        months = [
            _coded(month.drop_null())
            for month in read_months(self.lake, "energy", self.site, columns=columns)
        ]
        if not sum(map(len, months)):
            raise InputError(
                "none of its energy has a time. Ingest it with start times, as by --path-pattern"
            )
        rows = pa.concat_tables(months).unify_dictionaries().combine_chunks()
        appliances, energy_wh = rows["appliance"].chunk(0), rows["energy_wh"].to_numpy()
        moments, row = np.unique(rows["time"].to_numpy().astype("M8[us]"), return_inverse=True)
        names, column = _columns(
            appliances.dictionary.to_pylist(), appliances.indices.to_numpy(), energy_wh, wanted
        )
        values = np.bincount(row * len(names) + column, energy_wh, len(moments) * len(names))
        zone = timezone or self._zone() or "UTC"
        clock = pc.local_timestamp(pa.array(moments, pa.timestamp("us", zone))).to_numpy()
        units = dict.fromkeys(names, "Wh")
        return Readings(
            self.site, moments, clock, zone, names, values.reshape(-1, len(names)), units, absent_is_zero=True
        )

    def _zone(self) -> str | None:
        """That in which the site's days were last cut."""
        for name in month_files(self.lake, "health", self.site)[-1:]:
            return read_table(self.lake, name, ["timezone"])["timezone"][-1].as_py()
        return None


def _coded(month: pa.Table) -> pa.Table:
    return month.set_column(1, "appliance", pc.dictionary_encode(month["appliance"]))


def _columns(
    appliances: list[str], codes: np.ndarray, energy_wh: np.ndarray, wanted: Collection[str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """The columns' names, and each row's column."""
    totals = np.bincount(codes, energy_wh, len(appliances))
    largest = {appliances[at] for at in np.argsort(-np.abs(totals), kind="stable")[:_MOST_APPLIANCES]}
    # What a site generated stays apart, so that it is not taken off what the site used.
    kept = largest | {
        name for name, total in zip(appliances, totals, strict=True) if total < 0 or name in wanted
    }
    names = tuple(sorted(kept) + [OTHERS] * (len(kept) < len(appliances) and OTHERS not in kept))
    return names, np.array([names.index(name if name in kept else OTHERS) for name in appliances])[codes]


def lake_at(location: Location) -> Storage | None:
    """The lake, if this is a lake or its `energy` folder."""
    if not as_location(location).startswith("http"):
        with suppress(OSError, InputError):  # the reader of files says what is wrong
            folder, name = Storage.of_file(location)
            if name == "energy" and folder.exists(MARKER):
                return folder
            if folder.type_of(name) == "directory" and folder.folder(name).exists(MARKER):
                return folder.folder(name)
    return None


def lake_sites(lake: Storage) -> dict[str, LakeSite]:
    """By the name of the meter. Raises InputError if this is no lake, or it has no energy."""
    open_lake(lake.url)
    first_files = {
        name.rpartition("/")[0]: name
        for name in sorted(lake.files("energy"), reverse=True)
        if name.endswith(".parquet")
    }
    sites = [read_table(lake, name, ["site"])["site"][0].as_py() for name in first_files.values()]
    if not sites:
        raise InputError(f"{lake} has no energy yet: ingest mains, and run `nilm disaggregate --lake` first")
    return {site or _UNNAMED: LakeSite(lake, site) for site in sites}
