"""Interval meter exports, as people really save them, read into one shape."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "MeterOptions": "options",
        "Readings": "readings",
        "Loads": "loads",
        "choose_loads": "loads",
        "read_meters": "meters",
    },
)
