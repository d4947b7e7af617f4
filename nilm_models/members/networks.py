"""Networks that name a V-I image, alone or with numeric features joined to its embedding."""

import io
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from nilm_etl.core.errors import InputError
from nilm_models.members.backbones import Backbone

_EMBEDDING = 32  # about as wide as the features that join it, so that neither drowns the other


class Network(nn.Module):
    """Takes `images`, binary or in colour as `Harmonics` draws them, and `features` if built with some."""

    def __init__(
        self, backbone: Backbone, class_count: int, features: np.ndarray | None = None, colour: bool = False
    ) -> None:
        super().__init__()
        self.colour, self.channels = colour, 3 if colour else 1
        self.body = _body(backbone, self.channels, class_count if features is None else _EMBEDDING)
        if backbone.pretrained:
            self.channels = getattr(self.body.config, "num_channels", 3)
        if colour and self.channels != 3:
            raise InputError(f"a colour image needs a backbone of three channels, not {self.channels}")
        if features is not None:
            self.register_buffer("mean", torch.from_numpy(features.mean(axis=0)))
            self.register_buffer("scale", torch.from_numpy(features.std(axis=0) + 1e-6))
            width = _EMBEDDING + features.shape[1]
            self.head = nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Linear(128, class_count))

    def forward(self, images: torch.Tensor, features: torch.Tensor | None = None) -> torch.Tensor:
        if not self.colour:
            images = images.float().unsqueeze(1).repeat(1, self.channels, 1, 1)
        output = self.body(images)
        scores = output if isinstance(output, torch.Tensor) else output.logits
        if features is None:
            return scores
        return self.head(torch.cat([scores, (features - self.mean) / self.scale], dim=1))


def _body(backbone: Backbone, channels: int, outputs: int) -> nn.Module:
    if backbone.source == "cnn":
        return _small_cnn(backbone.image_size, channels, outputs)
    if backbone.source == "compact":
        return _compact_swin(backbone.image_size, channels, outputs)
    return _pretrained(backbone.source, outputs)


def _small_cnn(size: int, channels: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * (size // 4) ** 2, 64), nn.ReLU(), nn.Linear(64, outputs)),
    )


def _compact_swin(size: int, channels: int, outputs: int) -> nn.Module:
    """Two stages, with shifted windows in the first. Patches of 4 pixels took twice as long to no gain."""
    from transformers import SwinConfig, SwinForImageClassification

    settings: dict[str, Any] = {
        "image_size": size,
        "patch_size": 8,
        "num_channels": channels,
        "embed_dim": 32,
        "depths": [2, 1],
        "num_heads": [2, 4],
        "window_size": 2,
        "mlp_ratio": 2,
        "drop_path_rate": 0.0,
        "use_absolute_embeddings": True,
        "num_labels": outputs,
    }
    return SwinForImageClassification(SwinConfig(**settings))


def _pretrained(source: str, outputs: int) -> nn.Module:
    from transformers import AutoModelForImageClassification
    from transformers.utils import logging

    logging.set_verbosity_error()  # it would report the new head as a mismatch
    logging.disable_progress_bar()
    try:
        return AutoModelForImageClassification.from_pretrained(
            source,
            num_labels=outputs,
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
            trust_remote_code=False,
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{source} could not be loaded as an image classifier: {cause}") from error


class _Probabilities(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(*inputs).softmax(dim=1)


def export_network(network: Network, example: dict[str, np.ndarray]) -> bytes:
    names = [name for name in ("images", "features") if name in example]
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about tracing, whose result is checked against the network
        torch.onnx.export(
            _Probabilities(network).cpu().eval(),
            tuple(torch.from_numpy(example[name]) for name in names),
            graph,
            input_names=names,
            output_names=["probabilities"],
            dynamic_axes={name: {0: "rows"} for name in (*names, "probabilities")},
            dynamo=False,  # the newer exporter fails on Swin
        )
    return graph.getvalue()
