"""What to train, and how."""

from dataclasses import dataclass, replace
from typing import Any

from nilm_etl.errors import InputError
from nilm_models.ensemble.fusion import WEIGHTINGS, Weighting
from nilm_models.model.inputs import LOAD_FEATURES, PAPER_FEATURES
from nilm_models.training.augmentation import Augmentation

PAPER_LEARNERS = (
    *("logistic", "tree", "svm", "naive_bayes", "knn"),
    *("random_forest", "adaboost", "gbdt", "xgboost"),
)


@dataclass(frozen=True)
class Recipe:
    """The defaults are the default recipe. `dataclasses.replace` makes a variant of any other."""

    name: str = "default"
    learners: tuple[str, ...] = ("extra_trees", "svm", "lightgbm", "xgboost")
    features: tuple[str, ...] = LOAD_FEATURES
    backbone: str | None = "compact"
    join_features: bool = False  # to the image's embedding: fusion at the level of features
    epochs: int = 3
    augmentation: Augmentation | None = Augmentation()  # noqa: RUF009 (it is frozen)
    eliminate: bool = False  # features, recursively, for each learner
    select: bool = True
    caution: float = 1.0  # standard errors by which dropping a member must help
    calibrate: bool = True
    weighting: Weighting = "entropy"
    inner_folds: int = 3


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(),
        Recipe(
            "paper",
            learners=PAPER_LEARNERS,
            features=PAPER_FEATURES,
            epochs=15,
            augmentation=None,
            eliminate=True,
            caution=0,
            calibrate=False,
        ),
        Recipe(
            "light",
            learners=("extra_trees", "lightgbm", "xgboost"),
            augmentation=Augmentation(draws=1500),
            epochs=4,
            select=False,
            inner_folds=2,
        ),
        Recipe(
            "quick",
            learners=("extra_trees", "svm", "knn"),
            backbone=None,
            augmentation=Augmentation(draws=1500),
            select=False,
            inner_folds=2,
        ),
    )
}


def find_recipe(recipe: str | Recipe, **changes: Any) -> Recipe:
    """The named recipe, with those of `changes` that are not None."""
    if isinstance(recipe, str):
        if recipe not in RECIPES:
            raise InputError(f"there is no recipe {recipe!r}: choose from {', '.join(RECIPES)}")
        recipe = RECIPES[recipe]
    recipe = replace(recipe, **{name: value for name, value in changes.items() if value is not None})
    if recipe.weighting not in WEIGHTINGS:
        raise InputError(f"there is no weighting {recipe.weighting!r}: choose from {', '.join(WEIGHTINGS)}")
    if len(set(recipe.learners)) < len(recipe.learners) or not (recipe.learners or recipe.backbone):
        raise InputError("a recipe needs at least one member, and each learner only once")
    if recipe.epochs < 1 or recipe.inner_folds < 2:
        raise InputError("a recipe needs at least one epoch and two inner folds")
    return recipe
