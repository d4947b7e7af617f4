"""How well a recipe, or a saved model, names recordings that it has not seen."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "Assessment": "assessment",
        "EvaluationSummary": "cross_validation",
        "assess": "assessment",
        "evaluate": "cross_validation",
    },
)
