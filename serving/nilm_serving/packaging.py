"""Building a Bento: the model, this code and pinned requirements."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_PACKAGES = ("nilm_etl", "nilm_models", "nilm_serving")
_LIBRARIES = (
    "bentoml",
    "fastapi",
    "flatbuffers",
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
    "soundfile",
    "uvicorn",
)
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
    file : Path or None
        Its exported copy, if one was asked for.
    """

    tag: str
    path: Path
    file: Path | None

    def __str__(self) -> str:
        exported = f", and exported it to {self.file}" if self.file else ""
        return f"Built the Bento {self.tag}{exported}.\nServe it with: bentoml serve {self.tag}"


def package(model: str | Path, *, out: str | Path | None = None) -> Bento:
    """Build `nilm:VERSION` from a model folder, or from a registry's current version.

    It replaces an earlier Bento of the same model.

    Parameters
    ----------
    model : str or Path
        A model's folder, or a registry.
    out : str or Path, optional
        A folder in which the Bento is also written, as `nilm-VERSION.bento`.

    Returns
    -------
    Bento
        Its tag, and where it is.

    Raises
    ------
    InputError
        If the model cannot be used.
    OSError
        If BentoML cannot build the Bento, or it cannot be written.
    """
    from nilm_models.model import load_model
    from nilm_models.model.folder import DESCRIPTION_FILE
    from nilm_models.registry import resolve_model

    folder = resolve_model(Path(model).expanduser())
    loaded = load_model(folder)
    version = loaded.version
    graphs = [folder / f"{member}.onnx" for member in loaded.member_names]
    file = None if out is None else Path(out).resolve() / f"nilm-{version}.bento"
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="nilm-bento-") as context:
        _stage(Path(context), [folder / DESCRIPTION_FILE, *graphs])
        return Bento(f"nilm:{version}", _build(Path(context), version, file), file)


def pinned_requirements() -> list[str]:
    """The serving libraries and all that they need, at the versions installed here."""
    versions: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    waiting = [(name, "") for name in _LIBRARIES]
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


def _stage(context: Path, model_files: list[Path]) -> None:
    for name in _PACKAGES:
        with resources.as_file(resources.files(name)) as installed:
            shutil.copytree(installed, context / name, ignore=shutil.ignore_patterns("__pycache__"))
    (context / "model").mkdir()
    for file in model_files:  # by name, so that nothing kept beside the model is shipped
        shutil.copy(file, context / "model")
    (context / "service.py").write_text(_ENTRY)
    (context / "requirements.txt").write_text("\n".join(pinned_requirements()) + "\n")


def _build(context: Path, version: str, file: Path | None) -> Path:
    """In a process of its own, because BentoML imports the staged code and changes directory."""
    command = [sys.executable, "-B", "-m", "nilm_serving.build", version, str(file or "")]
    done = subprocess.run(command, cwd=context, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"BentoML could not build the Bento: {done.stderr.strip().splitlines()[-1]}")
    return Path(done.stdout.splitlines()[-1])
