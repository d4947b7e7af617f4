"""The usual ways to split power readings, each trained on the same homes as ours.

Each takes the training homes, on one grid, and the appliances. It returns a function from a mains with no
gaps to watts as (appliances, readings).
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from nilm_etl.homes import Home

Peer = Callable[[np.ndarray], np.ndarray]

CONVOLUTIONS = ((30, 10), (30, 8), (40, 6), (50, 5), (50, 5))  # filters and their width
TREE_ROWS = 150_000


def without_gaps(home: Home, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The mains, and the appliances with NaN where they are not metered."""
    read, unmetered = ~np.isnan(home.mains_w), np.full_like(home.mains_w, np.nan)
    return home.mains_w[read], np.array([home.appliances_w.get(name, unmetered)[read] for name in names])


def sequence_to_point(homes: list[Home], names: list[str], cpu_s: float) -> Peer:
    """After Zhang et al. 2018: five convolutions and a dense layer give the middle of a window.

    Two changes favour it under a time limit. One network answers for all appliances. And its dense layer is
    written as a convolution, so that overlapping windows share their work when it answers.
    """
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    window, random = 99 if homes[0].interval_s >= 60 else 299, np.random.default_rng(0)
    pairs = [without_gaps(home, names) for home in homes]
    mains_w, true_w = (np.concatenate(arrays, axis=-1) for arrays in zip(*pairs, strict=True))
    mean_w, spread_w, scales_w = mains_w.mean(), mains_w.std(), np.nanstd(true_w, axis=1)[:, None] + 1
    layers, channels, left = [], 1, window
    for filters, width in CONVOLUTIONS:
        layers += [nn.Conv1d(channels, filters, width), nn.ReLU()]
        channels, left = filters, left - width + 1
    convolve, dense, head = (
        nn.Sequential(*layers),
        nn.Linear(channels * left, 1024),
        nn.Linear(1024, len(names)),
    )
    optimiser = torch.optim.Adam(nn.ModuleList([convolve, dense, head]).parameters(), fused=True)
    narrow = torch.autocast(
        "cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )

    def scaled(watts: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.pad((watts - mean_w) / spread_w, window // 2, "edge"))

    windows, targets = scaled(mains_w).unfold(0, window, 1), torch.from_numpy(true_w / scales_w).T
    started = time.process_time()
    while (spent := (time.process_time() - started) / cpu_s) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1, 2 * (1 - spent))
        rows = torch.from_numpy(random.integers(len(targets), size=256))
        with narrow:
            answers = head(dense(convolve(windows[rows, None]).flatten(1)).relu())
        errors = (answers - targets[rows].nan_to_num()) * ~targets[rows].isnan()
        optimiser.zero_grad()
        errors.square().mean().backward()
        optimiser.step()

    @torch.no_grad()
    def answer(watts: np.ndarray, window_by_window: bool = False) -> np.ndarray:
        """`window_by_window` gives the same answer in the published way, which shares no work."""
        series, parts = scaled(watts), []
        with narrow:
            for start in range(0, len(watts), 2048):
                stretch = series[start : start + 2048 + window - 1]
                if window_by_window:
                    hidden = convolve(stretch.unfold(0, window, 1)[:, None])
                else:
                    hidden = convolve(stretch[None]).unfold(1, left, 1).transpose(0, 1)
                parts.append(head(dense(hidden.flatten(1)).relu()))
        return torch.cat(parts).float().numpy().T.clip(0) * scales_w

    return answer


def plain_lightgbm(homes: list[Home], names: list[str]) -> Peer:
    """One regressor an appliance, on differences and rolling statistics of the mains."""
    import lightgbm

    def features(watts: np.ndarray) -> np.ndarray:
        mains = pd.Series(watts)
        columns = [mains, *(mains.diff(sign * lag) for lag in (1, 2, 4, 8, 16, 32) for sign in (1, -1))]
        for width in (5, 21, 121):
            around = mains.rolling(width, min_periods=1, center=True)
            columns += [mains - around.min(), around.max() - mains, mains - around.mean(), around.std()]
        return np.column_stack(columns).astype(np.float32)

    pairs = [without_gaps(home, names) for home in homes]
    table, boosters = np.concatenate([features(mains_w) for mains_w, _ in pairs]), []
    for true_w in np.concatenate([true_w for _, true_w in pairs], axis=1):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(true_w)))[:TREE_ROWS]
        settings = {"verbose": -1, "num_threads": 1, "max_bin": 63}
        boosters.append(lightgbm.train(settings, lightgbm.Dataset(table[rows], true_w[rows])))

    def answer(watts: np.ndarray) -> np.ndarray:
        shown = features(watts)
        return np.array([booster.predict(shown, num_threads=1) for booster in boosters]).clip(0)

    return answer
