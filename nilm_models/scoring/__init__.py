"""Bulk scoring, of a source or of a lake, to Parquet."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {"ScoreSummary": "output", "score": "sources", "score_lake": "lakes"},
)
