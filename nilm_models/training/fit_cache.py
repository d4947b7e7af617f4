"""Running fits on Dask, and storing each result so that an interrupted run resumes."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.lock import LOCK, exclusive
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_models.training.examples import Examples
from nilm_models.training.fits import Fit, FitResult, choose_features, fit_network, fit_numeric, time_network

# As many numeric fits as this take less time than starting workers and their imports would save.
_BRIEF_FITS = 24
# Each worker that imports torch holds half a gigabyte, and as much again of a GPU.
_MOST_NETWORK_WORKERS = 8
# Small networks with fewer epochs in all are done within minutes.
_EPOCHS_WORTH_AN_ESTIMATE = 500


class FitCache:
    def __init__(self, examples: Examples, compute: Compute, folder: Storage) -> None:
        self._harmonics, self._digest = examples.harmonics, examples.digest()
        self._compute, self._folder = compute, folder

    def choose_features(self, tasks: Sequence[tuple[Fit, np.ndarray]]) -> list[np.ndarray]:
        names = [self._name(fit, "elimination") for fit, _ in tasks]
        with self._compute.session(len(tasks)) as session:
            self._run(session, choose_features, self._missing(names, tasks), "Eliminating features")
        return [self._read(name)["columns"] for name in names]

    def fit(self, fits: Sequence[Fit]) -> list[FitResult]:
        """Networks get workers of their own: torch and LightGBM crash in one process on macOS."""
        names = [self._name(fit, "fit") for fit in fits]
        missing = self._missing(names, fits)
        if done := len(set(names)) - len(missing):
            log.info("Reusing %d fits kept in %s", done, self._folder)
        numeric = {name: fit for name, fit in missing.items() if fit.backbone is None}
        with self._compute.session(len(numeric)) as session:
            brief = len(numeric) <= _BRIEF_FITS
            self._run(session, fit_numeric, numeric, "Fitting numeric members", brief=brief)
        if networks := {name: fit for name, fit in missing.items() if fit.backbone is not None}:
            self._fit_networks(networks)
        return [self._read(name) for name in names]

    def _fit_networks(self, fits: dict[str, Fit]) -> None:
        first = next(iter(fits.values()))
        assert first.backbone is not None
        large, files = first.backbone.pretrained, first.backbone.files()
        with self._compute.session(1 if large else min(len(fits), _MOST_NETWORK_WORKERS)) as session:
            if large or first.epochs * len(fits) >= _EPOCHS_WORTH_AN_ESTIMATE:
                at_once = 1 if large else min(session.slots(), len(fits))
                self._estimate(session, files, first, len(fits), at_once)
            tasks = {name: (fit, self._folder, _checkpoint(name)) for name, fit in fits.items()}
            self._run(session, partial(fit_network, files), tasks, "Fitting image members", apart=True)

    def _estimate(
        self, session: Session, files: dict[str, bytes], fit: Fit, count: int, at_once: int
    ) -> None:
        timing = partial(time_network, files, self._harmonics)
        [(device, seconds)] = session.map(timing, [replace(fit, export=False)], "Timing", apart=True)
        log.info(
            "The image member needs about %.0f min on the %s, for %d fits. If stopped, the command resumes",
            max(1, seconds * count / at_once / 60),
            "CPU" if device == "cpu" else "GPU",
            count,
        )

    def _run(
        self, session: Session, work: Callable[..., FitResult], tasks: dict[str, Any], title: str, **how: Any
    ) -> None:
        if tasks:
            log.info("%s: %d fits", title, len(tasks))
        results = session.map(partial(work, self._harmonics), list(tasks.values()), title, **how)
        for name, result in zip(tasks, results, strict=True):
            with self._folder.writing(name) as file:
                np.savez(file, allow_pickle=False, **result)
            self._folder.remove(_checkpoint(name))

    def _name(self, fit: Fit, purpose: str) -> str:
        return f"{fit.key(self._digest, purpose)}.npz"

    def _missing(self, names: Sequence[str], tasks: Sequence[Any]) -> dict[str, Any]:
        stored = set(self._folder.children(""))
        return {name: task for name, task in zip(names, tasks, strict=True) if name not in stored}

    def _read(self, name: str) -> FitResult:
        return dict(np.load(io.BytesIO(self._folder.read(name))))


def _checkpoint(name: str) -> str:
    return f"{name}.checkpoint"


@contextmanager
def open_fit_cache(
    examples: Examples, compute: Compute | None, folder: Storage, keep: bool = False
) -> Iterator[FitCache]:
    """One run at a time has the folder. It goes on success, unless kept, and outlives a failure."""
    with exclusive(folder, wait=False):
        spent = False
        try:
            yield FitCache(examples, compute or Compute(), folder)
            spent = not keep
        finally:
            if spent or folder.children("") == [LOCK]:
                folder.remove_folder("")
