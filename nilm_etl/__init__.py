"""Waveform archives and meter exports in, a lake of cycles out."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "InputError": "errors",
        "Compute": "compute",
        "analyse": "signal",
    },
)
