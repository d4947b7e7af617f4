"""Simulated appliances and houses, from physical models, with the truth beside them."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "APPLIANCES": "appliances",
        "Capture": "archive",
        "capture": "archive",
        "captures": "archive",
        "simulate": "archive",
        "SimulationSummary": "files",
        "MainsCapture": "mains",
        "Switching": "mains",
        "Use": "household",
        "mains_capture": "mains",
        "simulate_mains": "mains",
    },
)
