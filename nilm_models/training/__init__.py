"""From a lake to a model folder."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "Augmentation": "augmentation",
        "Examples": "examples",
        "RECIPES": "recipes",
        "Recipe": "recipes",
        "TrainingSummary": "trainer",
        "read_examples": "sampling",
        "train": "trainer",
        "train_waves": "trainer",
    },
)
