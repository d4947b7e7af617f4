"""Boosted trees that give a second opinion on the readings which the networks think possible.

They learn from the homes as they are, with nothing pasted or stretched, so their errors are their own.
"""

from typing import Any

import numpy as np

from nilm_models.model.readings import Resolution
from nilm_models.readings.samples import HOME_WEIGHT, STEADY_SHARE
from nilm_models.readings.sliding import sliding

_LAGS = np.array([1, 2, 3, 5, 8, -1, -2, -3, -5, -8])
_RIPPLE_W = 100.0  # larger steps are switchings
_PULSE_W = 200.0
# Rows to draw from all homes together: on, off during some other pulse, and off while little happens.
_ROWS = np.array([12_000, 24_000, 12_000])
_LEAST_ON_ROWS = 30
_GAIN = 0.06  # the spread of each row's scale, as another home's appliance differs a little
_SETTINGS: dict[str, Any] = {
    "n_estimators": 70,
    "learning_rate": 0.12,
    "num_leaves": 24,
    "max_bin": 63,
    "reg_lambda": 10,
    "max_delta_step": 2,
    "colsample_bytree": 0.5,
}


def tree_inputs(mains_w: np.ndarray, resolution: Resolution, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, in watts: the pulses that it lies in, the steps around it, and the ripple."""
    widths = [width | 1 for width in resolution.pulse_widths]
    pulses_w = [mains_w - _highest(_lowest(mains_w, width), width) for width in widths]
    steps_w = np.diff(mains_w, prepend=mains_w[0])
    whole_steps_w, ripple_w = (
        steps_w + np.append(steps_w[0], steps_w[:-1]),
        np.abs(steps_w).clip(max=_RIPPLE_W),
    )
    series = [*pulses_w, *np.diff(pulses_w, axis=0)]
    for width in widths[:5]:
        series += [_highest(pulses_w[3], width), _mean(ripple_w, width)]
        series += [
            _highest(whole_steps_w, width, side=1),
            _lowest(whole_steps_w, width, side=-1),
        ]
    for width in widths[4::2]:
        series += [_highest(pulses_w[-1], width, side) for side in (1, -1)]
        series.append(_mean(pulses_w[-1], width))
    lagged_w = mains_w.take(rows - _LAGS[:, None], mode="clip") - mains_w[rows]
    return np.array([*(it[rows] for it in series), *lagged_w], np.float32).T.copy()


def _around(values: np.ndarray, width: int, side: int) -> np.ndarray:
    """Mirrored at the ends, for windows that are centred on each value, end at it (1) or begin at it (-1)."""
    before = (1 + side) * (width // 2)
    after = width - 1 - before
    if max(before, after) > len(values):
        return np.pad(values, (before, after), "symmetric")
    return np.concatenate([values[:before][::-1], values, values[::-1][:after]])


def _highest(values: np.ndarray, width: int, side: int = 0) -> np.ndarray:
    return sliding(_around(values, width, side), width, np.maximum)


def _lowest(values: np.ndarray, width: int, side: int = 0) -> np.ndarray:
    return sliding(_around(values, width, side), width, np.minimum)


def _mean(values: np.ndarray, width: int) -> np.ndarray:
    sums = np.append(0, _around(values, width, 0).cumsum(dtype=float))
    return (sums[width:] - sums[:-width]) / width


def fit_trees(
    homes: list[tuple[np.ndarray, np.ndarray]], resolution: Resolution, on_w: float, seed: int
) -> bytes | None:
    """An ONNX graph for one appliance, from each home's mains and sub-meter.

    None if it is too rare to learn, or on so much, as a fridge is, that trees cost time and gain nothing.
    """
    from lightgbm import LGBMClassifier

    from nilm_models.members.export import export_learner

    random = np.random.default_rng(seed)
    shares = np.array([len(mains_w) for mains_w, _ in homes]) ** HOME_WEIGHT
    drawn = [
        _drawn(*home, resolution, on_w, share, random)
        for home, share in zip(homes, shares / shares.sum(), strict=True)
    ]
    table, on, weights = map(np.concatenate, zip(*drawn, strict=True))
    if on.sum() < _LEAST_ON_ROWS or weights[on].sum() > STEADY_SHARE * weights.sum():
        return None
    table *= np.exp(random.normal(0, _GAIN, (len(table), 1)))
    trees = LGBMClassifier(**_SETTINGS, random_state=seed, n_jobs=1, verbose=-1)
    return export_learner(trees.fit(table, on.astype(int), weights), table, on)


def _drawn(
    mains_w: np.ndarray,
    true_w: np.ndarray,
    resolution: Resolution,
    on_w: float,
    share: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A home's inputs, labels and weights. The weights restore how common each kind of row is."""
    metered = np.flatnonzero(~np.isnan(true_w))
    in_pulse = mains_w - _lowest(mains_w, resolution.pulse_widths[4]) > _PULSE_W
    kind = np.where(true_w > on_w, 0, np.where(in_pulse, 1, 2))[metered]
    chance = np.minimum(share * _ROWS / np.bincount(kind, minlength=3).clip(1), 1)[kind]
    kept = random.random(len(kind)) < chance
    weights = share * _ROWS.sum() / max(len(metered), 1) / chance[kept]
    return tree_inputs(mains_w, resolution, metered[kept]), kind[kept] == 0, weights
