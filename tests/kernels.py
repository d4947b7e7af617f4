"""`python -m tests.kernels` compiles the main kernels once, so that parallel tests do not each do it."""

import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nilm_etl
import nilm_models
from nilm_etl.core.telemetry import disable_telemetry

ROOT = Path(__file__).parents[1]


def reuse_compiled_kernels(copy_of_source):
    """Saves a test a compilation. Numba checks each entry against the source's hash."""
    for package in (nilm_etl, nilm_models):
        for cached in (ROOT / package.__name__).rglob("*.nb[ic]"):
            copy = copy_of_source / cached.relative_to(ROOT)
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(cached, copy)


def compile_waveform_kernels(work):
    from nilm_serving.api.app import create_app

    model = ROOT / "tests/stored/model-format-2/model"
    create_app(model)
    nilm_etl.simulate_mains(work / "mains", seconds=30)
    nilm_etl.ingest(work / "mains", work / "lake")
    nilm_models.disaggregate_lake(work / "lake", model)


def compile_pattern_kernels(work):
    from nilm_etl.simulation.meters import simulate_meter_export

    nilm_models.track_patterns(simulate_meter_export(work / "office.csv"), work / "patterns")


if __name__ == "__main__":
    disable_telemetry()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as other:
        patterns = other.submit(compile_pattern_kernels, Path(folder))
        compile_waveform_kernels(Path(folder))
        patterns.result()
