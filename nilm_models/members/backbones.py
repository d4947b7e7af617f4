"""Which image network a name stands for. Importing this does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import local_path

SMALL = ("compact", "cnn")
_SMALL_IMAGE_SIZE = 32
_USUAL_IMAGE_SIZE = 224
_BACKBONE_SUFFIXES = (".json", ".safetensors", ".bin")
_HUB_NAMES = {"swin-t": "microsoft/swin-tiny-patch4-window7-224"}


@dataclass(frozen=True)
class Backbone:
    source: str  # one of SMALL, a hub name or a folder
    member_name: str
    image_size: int

    @property
    def pretrained(self) -> bool:
        return self.source not in SMALL

    def files(self) -> dict[str, bytes]:
        """The files of one that lies in a folder, to send to workers, which may not see this disk."""
        paths = Path(self.source).iterdir() if Path(self.source).is_absolute() else ()
        return {path.name: path.read_bytes() for path in paths if path.suffix in _BACKBONE_SUFFIXES}

    @contextmanager
    def unpacked(self, files: dict[str, bytes]) -> Iterator["Backbone"]:
        """The same backbone, read from those `files` if it has any."""
        with TemporaryDirectory(prefix="nilm-backbone-") as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            yield replace(self, source=folder) if files else self


def find_backbone(name: str) -> Backbone:
    """`name` is "compact", "cnn", "swin-t", or the hub name or folder of a `transformers` classifier."""
    if name in SMALL:
        return Backbone(name, "swin" if name == "compact" else name, _SMALL_IMAGE_SIZE)
    from huggingface_hub import hf_hub_download
    from pydantic_core import from_json

    folder = local_path(name, "a backbone")
    source = str(folder.resolve()) if folder.is_dir() else _HUB_NAMES.get(name, name)
    try:
        file = folder / "config.json" if folder.is_dir() else Path(hf_hub_download(source, "config.json"))
        config = from_json(file.read_bytes())
        return Backbone(
            source, config["model_type"].replace(".", "_"), config.get("image_size", _USUAL_IMAGE_SIZE)
        )
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"the backbone {name!r} is not compact, cnn or swin-t, and could not be read as a folder or hub "
            f"name of a transformers model: {str(error).strip().splitlines()[0]}"
        ) from error
