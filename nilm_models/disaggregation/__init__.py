"""A building's mains in; appliance events, runs and energy out."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "DELAY_S": "stream",
        "Disaggregator": "stream",
        "Energy": "results",
        "Event": "results",
        "Run": "results",
        "DisaggregationSummary": "batch",
        "disaggregate": "batch",
        "LearningSummary": "learning",
        "learn_from_events": "learning",
    },
)
