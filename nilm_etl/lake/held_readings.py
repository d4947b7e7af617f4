"""A meter's readings that later ones replaced. They lie in their site's folder, a file for each time."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from nilm_etl.core.storage import Storage
from nilm_etl.lake.meter_readings import ReadingsSpan, add_readings
from nilm_etl.lake.site_tables import HOLDING, read_table, site_folder
from nilm_etl.lake.store.expiry import HOLDING_DAYS


class HeldReadings(NamedTuple):
    site: str
    key: str  # when they were replaced, in nanoseconds since 1970

    @property
    def file(self) -> str:
        return f"{site_folder(self.site)}/{HOLDING}/{self.key}.parquet"

    @property
    def until(self) -> datetime:
        return datetime.fromtimestamp(int(self.key) / 1e9, UTC) + timedelta(days=HOLDING_DAYS)

    def describe(self, storage: Storage) -> str:
        first, last = ReadingsSpan.of(read_table(storage, self.file))
        return f"readings from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"

    def bring_back(self, storage: Storage) -> None:
        add_readings(storage, self.site, read_table(storage, self.file))
        storage.remove(self.file)


def held_of(storage: Storage, site: str) -> list[HeldReadings]:
    """The oldest first."""
    keys = (name.removesuffix(".parquet") for name in storage.children(f"{site_folder(site)}/{HOLDING}"))
    return [HeldReadings(site, key) for key in sorted(keys) if key.isdecimal()]
