"""Building a Bento: the model, this code and pinned requirements."""

import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import IO

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_file
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_serving.settings import READINGS_FOLDER

VERSION_LABEL = "model_version"  # also how we know a Bento as ours
BUILD_REFUSED = 3  # an exit status that Python itself never gives
_EXPORTED = "exported.bento"  # BentoML reads its target as a URL, so it is never shown a user's path
_PACKAGES = ("nilm_etl", "nilm_models", "nilm_serving")
_LIBRARIES = (
    "bentoml",
    "fastapi",
    "filelock",
    "flatbuffers",
    "fsspec",
    "lazy-loader",
    "numba",
    "numpy",
    "onnxruntime",
    "orjson",
    "prometheus-client",
    "psutil",
    "pyarrow",
    "pydantic",
    "pydantic-settings",
    "pyyaml",
    "s3fs",
    "soundfile",
    "uvicorn",
)
_READINGS_LIBRARIES = ("defusedxml", "nemreader", "pandas", "python-calamine", "scipy")
_ENTRY = """\
from pathlib import Path

from nilm_serving.service import create_service

service = create_service(Path(__file__).with_name("model"))
"""


@dataclass(frozen=True)
class Bento:
    """A Bento in BentoML's local store.

    Attributes
    ----------
    tag : str
        `nilm:VERSION`, as `bentoml serve` takes it.
    path : Path
        Its folder in the store.
    file : Path, str or None
        The path or URL of its exported copy, if one was asked for.
    """

    tag: str
    path: Path
    file: Path | str | None

    def __str__(self) -> str:
        exported = f", and exported it to {self.file}" if self.file else ""
        return f"Built the Bento {self.tag}{exported}.\nServe it with: bentoml serve {self.tag}"


def package(model: Location, *, readings_model: Location | None = None, out: Location | None = None) -> Bento:
    """Build `nilm:VERSION` from a model folder, or from a registry's current version.

    It replaces an earlier Bento of the same model, and nothing else.

    Parameters
    ----------
    model : path or URL
        A model's folder, or a registry, for waveforms or for power readings.
    readings_model : path or URL, optional
        One for power readings, beside a `model` for waveforms. VERSION is then both, with a hyphen between.
    out : path or URL, optional
        A folder in which the Bento is also written, as `nilm-VERSION.bento`.

    Returns
    -------
    Bento
        Its tag, and where it is.

    Raises
    ------
    InputError
        If the model cannot be used, or something else has the Bento's tag or its file's name.
    OSError
        If BentoML cannot build the Bento, or it cannot be written.
    """
    from nilm_models.model import ReadingsModel, load_model, load_readings_model, save_model
    from nilm_models.model.folder import AnyModel, load_any_model

    models: dict[str, AnyModel] = (
        {"model": load_any_model(model)}
        if readings_model is None
        else {"model": load_model(model), READINGS_FOLDER: load_readings_model(readings_model)}
    )
    version = "-".join(loaded.version for loaded in models.values())
    tag, name = f"nilm:{version}", f"nilm-{version}.bento"
    folder = None if out is None else check_file(Storage.at(out).folder(name).url, _is_our_export)[0]
    with tempfile.TemporaryDirectory(prefix="nilm-bento-") as context:
        _stage(Path(context), readings=any(isinstance(it, ReadingsModel) for it in models.values()))
        for place, loaded in models.items():
            save_model(loaded, Path(context, place))  # so nothing kept beside the model is shipped
        path = _build(Path(context), version, export=folder is not None)
        if folder is None:
            return Bento(tag, path, None)
        with Path(context, _EXPORTED).open("rb") as exported, folder.writing(name) as file:
            shutil.copyfileobj(exported, file)
    return Bento(tag, path, Path(folder.path(name)) if folder.is_local else str(folder.folder(name)))


def pinned_requirements(*, readings: bool = False) -> list[str]:
    """The serving libraries and all that they need, at the versions installed here."""
    versions: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    waiting = [(name, "") for name in _LIBRARIES + _READINGS_LIBRARIES * readings]
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        name, extra = wanted
        versions[name] = metadata.version(name)
        for need in map(Requirement, metadata.requires(name) or []):
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _is_our_export(file: IO[bytes]) -> bool:
    try:
        with tarfile.open(fileobj=file) as archive:
            found = (archive.extractfile(each) for each in archive if Path(each.name) == Path("bento.yaml"))
            return VERSION_LABEL in yaml.safe_load(next(found, None) or "")["labels"]
    except (tarfile.TarError, yaml.YAMLError, lzma.LZMAError, EOFError, KeyError, TypeError):
        return False


def _stage(context: Path, *, readings: bool) -> None:
    for name in _PACKAGES:
        with resources.as_file(resources.files(name)) as installed:
            shutil.copytree(installed, context / name, ignore=shutil.ignore_patterns("__pycache__"))
    (context / "service.py").write_text(_ENTRY)
    (context / "requirements.txt").write_text("\n".join(pinned_requirements(readings=readings)) + "\n")


def _build(context: Path, version: str, *, export: bool) -> Path:
    """In a process of its own, because BentoML imports the staged code and changes directory."""
    command = [sys.executable, "-B", "-m", "nilm_serving.build", version, _EXPORTED if export else ""]
    done = subprocess.run(command, cwd=context, capture_output=True, text=True)
    if done.returncode == BUILD_REFUSED:
        raise InputError(done.stdout.splitlines()[-1])
    if done.returncode:
        raise OSError(f"BentoML could not build the Bento: {done.stderr.strip().splitlines()[-1]}")
    return Path(done.stdout.splitlines()[-1])
