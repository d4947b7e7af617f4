"""The ensemble method on any table of features: elimination, diversity, calibration and fusion."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "EntropyEnsembleClassifier": "estimator",
        "Vote": "fusion",
        "WEIGHTINGS": "fusion",
        "measure_diversity": "diversity",
    },
)
