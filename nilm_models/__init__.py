"""Training, scoring, disaggregation and consumption patterns."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "train": "training",
        "train_waves": "training",
        "evaluate": "evaluation",
        "assess": "evaluation",
        "load_model": "model",
        "EntropyEnsembleClassifier": "ensemble",
        "promote": "registry",
        "rollback": "registry",
        "retrain": "retraining",
        "score": "scoring",
        "score_lake": "scoring",
        "disaggregate": "disaggregation",
        "Disaggregator": "disaggregation",
        "learn_from_events": "disaggregation",
        "track_patterns": "patterns",
        "Lamda": "patterns",
        "PublishedLamda": "patterns",
        "XMeans": "patterns",
    },
)
