"""What to train, and how."""

from dataclasses import dataclass, replace
from typing import Any

from nilm_etl.core.errors import InputError
from nilm_models.ensemble.fusion import WEIGHTINGS, Weighting
from nilm_models.model.inputs import FEATURE_SETS
from nilm_models.training.augmentation import Augmentation

PAPER_LEARNERS = (
    *("logistic", "tree", "svm", "naive_bayes", "knn"),
    *("random_forest", "adaboost", "gbdt", "xgboost"),
)
_UNVARIED = "-unvaried"


@dataclass(frozen=True)
class Recipe:
    """What to train. The defaults are the default recipe, and `dataclasses.replace` makes a variant.

    Parameters
    ----------
    name : str
        What the model's card calls it.
    learners : tuple of str
        The numeric candidates. Each sees `features`, unless it names another set after a dash.
        One that ends in "-unvaried" learns from draws alone, which are neither blended nor varied.
    features : {"paper", "shape", "load", "turned", "levels", "sizeless", "joined"}
        The set of features.
    backbone : str or None
        The image member: "compact", "cnn", "swin-t", a hub name or a folder.
    colour : bool
        Whether the image is in colour, which also shows power, angle and distortion, or is binary.
    join_features : bool
        Whether the features are joined to the image's embedding.
    epochs : int
        The image member's passes over the examples.
    augmentation : Augmentation or None
        What is added to the recorded examples.
    eliminate : bool
        Whether each learner's features are narrowed by recursive elimination.
    select : bool
        Whether learners that hurt on the inner folds are dropped.
    caution : float
        The standard errors, across sites, by which dropping a learner must help.
    calibrate : bool
        Whether each member, and their vote, gets a temperature.
    discount : bool
        Whether members that do worse than most on the inner folds lose some of their entropy weight.
    weighting : {"entropy", "average", "equal", "accuracy", "ranking", "bayesian"}
        How the members' votes are weighed.
    inner_folds : int
        The folds on which members are selected and calibrated.
    """

    name: str = "default"
    learners: tuple[str, ...] = (
        *(f"bagged_trees-{features}{_UNVARIED}" for features in ("joined", "levels", "turned", "sizeless")),
        *(f"lightgbm-{features}{ending}" for features in ("joined", "levels") for ending in ("", _UNVARIED)),
    )
    features: str = "load"
    backbone: str | None = "cnn"
    colour: bool = True
    join_features: bool = False
    epochs: int = 3
    augmentation: Augmentation | None = Augmentation(draws=1500)  # noqa: RUF009 (it is frozen)
    eliminate: bool = False
    select: bool = True
    caution: float = 1.0
    calibrate: bool = True
    discount: bool = True
    weighting: Weighting = "entropy"
    inner_folds: int = 3

    def features_of(self, learner: str = "") -> tuple[str, ...]:
        name = learner.removesuffix(_UNVARIED).partition("-")[2] or self.features
        if name not in FEATURE_SETS:
            raise InputError(f"there is no feature set {name!r}: choose from {', '.join(FEATURE_SETS)}")
        return FEATURE_SETS[name]

    def augmentation_of(self, member: str) -> Augmentation | None:
        if self.augmentation is None or not member.endswith(_UNVARIED):
            return self.augmentation
        draws = 2 * self.augmentation.draws  # they stand in for the recorded rows too
        return replace(self.augmentation, draws=draws, vary=False, blend=False, keep_recorded=False)


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(),
        Recipe(
            "paper",
            learners=PAPER_LEARNERS,
            features="paper",
            backbone="compact",
            colour=False,
            epochs=15,
            augmentation=None,
            eliminate=True,
            caution=0,
            calibrate=False,
            discount=False,
        ),
        Recipe(
            "light",
            learners=("extra_trees-shape", "lightgbm", "xgboost"),
            backbone="compact",
            colour=False,
            epochs=4,
            discount=False,
            select=False,
            inner_folds=2,
        ),
        Recipe(
            "quick",
            learners=("extra_trees-shape", "extra_trees-turned", "knn"),
            backbone=None,
            discount=False,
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
