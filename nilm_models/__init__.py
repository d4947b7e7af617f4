"""Training, scoring, disaggregation and consumption patterns."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {},
)
