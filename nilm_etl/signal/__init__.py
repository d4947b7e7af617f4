"""The one signal path: samples to cycles, features, aligned waves and V-I images."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "FEATURES": "columns",
        "FEATURE_NAMES": "columns",
        "FEATURE_VERSION": "columns",
        "POINTS": "columns",
        "Flag": "columns",
        "SURVEY_SECONDS": "supply",
        "Supply": "supply",
        "survey": "supply",
        "FRAME_MARGIN_CYCLES": "frame",
        "Frame": "frame",
        "frame_cycles": "frame",
        "Cycles": "cycles",
        "analyse": "cycles",
        "analyse_block": "cycles",
        "margin_samples": "cycles",
        "average_stretches": "stretches",
        "signature": "stretches",
        "strongest": "stretches",
        "describe": "features",
        "IMAGE_SIZE": "images",
        "draw": "images",
    },
)
