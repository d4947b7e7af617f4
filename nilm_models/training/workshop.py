"""Running fits on Dask, and keeping each result on disk so that an interrupted run resumes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_models.training.examples import Examples
from nilm_models.training.fits import Fit, Result, choose_features, fit_network, fit_numeric, time_network

# As many numeric fits as this take less time than starting workers and their imports would save.
_BRIEF_FITS = 24
# Each worker that imports torch holds half a gigabyte, and as much again of a GPU.
_MOST_NETWORK_WORKERS = 8
_EPOCHS_WORTH_AN_ESTIMATE = 500


class Workshop:
    def __init__(self, examples: Examples, compute: Compute, folder: Path) -> None:
        self._harmonics, self._digest = examples.harmonics, examples.digest()
        self._compute, self._folder = compute, folder

    def choose_features(self, tasks: Sequence[tuple[Fit, np.ndarray]]) -> list[np.ndarray]:
        files = [self._file(fit, "elimination") for fit, _ in tasks]
        with self._compute.session(len(tasks)) as session:
            self._run(session, choose_features, _missing(files, tasks), "Eliminating features")
        return [_read(file)["columns"] for file in files]

    def fit(self, fits: Sequence[Fit]) -> list[Result]:
        """Networks get workers of their own: torch and LightGBM crash in one process on macOS."""
        files = [self._file(fit, "fit") for fit in fits]
        missing = _missing(files, fits)
        if done := len(set(files)) - len(missing):
            log.info("Reusing %d fits kept in %s", done, self._folder)
        numeric = {file: fit for file, fit in missing.items() if fit.backbone is None}
        with self._compute.session(len(numeric)) as session:
            self._run(
                session, fit_numeric, numeric, "Fitting numeric members", brief=len(numeric) <= _BRIEF_FITS
            )
        if networks := {file: fit for file, fit in missing.items() if fit.backbone is not None}:
            self._fit_networks(networks)
        return [_read(file) for file in files]

    def _fit_networks(self, fits: dict[Path, Fit]) -> None:
        first = next(iter(fits.values()))
        large = first.backbone is not None and first.backbone.pretrained
        with self._compute.session(1 if large else min(len(fits), _MOST_NETWORK_WORKERS)) as session:
            if large or first.epochs * len(fits) >= _EPOCHS_WORTH_AN_ESTIMATE:
                self._estimate(session, first, len(fits), 1 if large else min(session.slots(), len(fits)))
            tasks = {file: (fit, file.with_suffix(".checkpoint")) for file, fit in fits.items()}
            self._run(session, fit_network, tasks, "Fitting image members", apart=True)

    def _estimate(self, session: Session, fit: Fit, count: int, at_once: int) -> None:
        timing = partial(time_network, self._harmonics)
        [(device, seconds)] = session.map(timing, [replace(fit, export=False)], "Timing", apart=True)
        log.info(
            "The image member needs about %.0f min on the %s, for %d fits. If stopped, the command resumes",
            max(1, seconds * count / at_once / 60),
            "CPU" if device == "cpu" else "GPU",
            count,
        )

    def _run(
        self,
        session: Session,
        work: Callable[..., Result],
        tasks: dict[Path, Any],
        description: str,
        **how: Any,
    ) -> None:
        if tasks:
            log.info("%s: %d fits", description, len(tasks))
        results = session.map(partial(work, self._harmonics), list(tasks.values()), description, **how)
        for file, result in zip(tasks, results, strict=True):
            with file.with_suffix(".part").open("wb") as part:
                np.savez(part, allow_pickle=False, **result)
            file.with_suffix(".part").replace(file)

    def _file(self, fit: Fit, purpose: str) -> Path:
        return self._folder / f"{fit.key(self._digest, purpose)}.npz"


def local_folder(place: str | Path) -> Path:
    """As a path, a URL would quietly become a local folder named after its scheme."""
    folder = Path(place).expanduser()
    if not folder.anchor and len(folder.parts) > 1 and folder.parts[0].endswith(":"):
        raise InputError("models and reports are written to a local folder, not to a URL")
    return folder


@contextmanager
def work_folder(folder: Path, keep: bool = False) -> Iterator[Path]:
    """A folder that is removed on success, unless kept, and outlives a failure if it holds anything."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is working in {folder}: wait for it, or write elsewhere") from None
    spent = False
    try:
        yield folder
        spent = not keep
    finally:
        lock.release()
        if spent or all(file.name == "lock" for file in folder.glob("*")):
            shutil.rmtree(folder, ignore_errors=True)


def _missing(files: Sequence[Path], tasks: Sequence[Any]) -> dict[Path, Any]:
    return {file: task for file, task in zip(files, tasks, strict=True) if not file.exists()}


def _read(file: Path) -> Result:
    with np.load(file) as arrays:
        return dict(arrays)
