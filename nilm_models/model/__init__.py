"""A trained model: its folder, what it is shown, and its answers. Needs no training library."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "FORMAT_VERSION": "card",
        "Identification": "decision",
        "Model": "runtime",
        "load_model": "folder",
    },
)
