"""How consumption patterns evolve: online clustering of meter readings, period by period."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "track_patterns": "tracking",
        "PatternsSummary": "tracking",
        "Lamda": "estimators",
        "PublishedLamda": "estimators",
        "XMeans": "estimators",
    },
)
