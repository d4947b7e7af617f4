"""Waveform archives and meter exports in, a lake of cycles out."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "InputError": "errors",
        "Compute": "compute",
        "SourceOptions": "sources",
        "list_recordings": "sources",
        "open_recording": "sources",
        "fetch": "sources",
        "analyse": "signal",
        "ingest": "lake",
        "verify": "lake",
        "open_lake": "lake",
        "simulate": "simulation",
        "simulate_mains": "simulation",
    },
)
