"""A small U-Net that reads a stretch of mains and answers for every reading and appliance at once."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from nilm_models.readings.layout import FACTOR, NetworkLayout
from nilm_models.readings.sliding import sliding

_STEP_BINS = torch.linspace(1.5, 6.3, 9)[:, None]  # of log(1 + step / 10 W): from 35 W to 5.4 kW
_STEP_BIN_WIDTH = 0.6
_RARELY_ON = -2.0  # the log odds that training starts from
_FREE_POWER_W = 50.0  # the scale of the power that is no share of a pulse, such as a pump's under noise


class PowerNetwork(nn.Module):
    """It is shown differences only, so a home's floor, or its solar panels' level, does not matter.

    An appliance's power is a share of each band of pulses. It thus takes the height that the mains shows,
    rather than the one that its kind had in the training homes.
    """

    def __init__(self, layout: NetworkLayout, appliances: int) -> None:
        super().__init__()
        self.widths, self.appliances = layout.pulse_widths, appliances
        channels = [count for count, _ in layout.levels]
        self.first = _convolution(_inputs(torch.zeros(1, 4), self.widths)[0].shape[1], channels[0])
        self.blocks = nn.ModuleList(
            nn.ModuleList(_convolution(count, count, dilation) for dilation in dilations)
            for count, dilations in layout.levels
        )
        self.down = nn.ModuleList(nn.Conv2d(*pair, (1, FACTOR), (1, FACTOR)) for pair in pairwise(channels))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(channels))
        self.merge = nn.ModuleList(_convolution(count, count) for count in channels[:-1])
        self.head = nn.Conv2d(channels[0], appliances * (len(self.widths) + 2), 1)

    def forward(self, mains_w: Tensor, narrow: bool = False) -> tuple[Tensor, Tensor]:
        """The log odds of being on, and the watts if on, as (windows, appliances, readings)."""
        inputs, bands_w = _inputs(mains_w, self.widths)
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            # As an image of one row, since only 2-D convolutions have the quick channels-last kernels.
            outputs = self._convolved(inputs[:, :, None].contiguous(memory_format=torch.channels_last))
        outputs = outputs.float().reshape(mains_w.shape[0], self.appliances, len(self.widths) + 2, -1)
        odds, free, shares = outputs.contiguous().split([1, 1, len(self.widths)], dim=2)
        watts = (shares.sigmoid() * bands_w[:, None]).sum(2) + _FREE_POWER_W * _softplus(free[:, :, 0])
        return odds[:, :, 0] + _RARELY_ON, watts

    def _convolved(self, inputs: Tensor) -> Tensor:
        hidden, finer = self.first(inputs), []
        for level, blocks in enumerate(self.blocks):
            if level:
                finer.append(hidden)
                hidden = self.down[level - 1](hidden.relu())
            for block in blocks:
                hidden = hidden + block(hidden.relu())
        for level in reversed(range(len(finer))):
            hidden = finer[level] + functional.interpolate(
                self.up[level](hidden.relu()), scale_factor=(1, FACTOR)
            )
            hidden = hidden + self.merge[level](hidden.relu())
        return self.head(hidden.relu())


def _softplus(values: Tensor) -> Tensor:
    """ONNX Runtime's own takes a tenth of the whole network's time."""
    if not torch.onnx.is_in_onnx_export():
        return functional.softplus(values)
    return values.relu() + (1 + (-values.abs()).exp()).log()


def _convolution(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, (1, 3), padding=(0, dilation), dilation=(1, dilation))


def _inputs(mains_w: Tensor, widths: list[int]) -> tuple[Tensor, Tensor]:
    """The network's inputs, each scaled to about one, and the watts in each band of pulses.

    A morphological opening removes the pulses that are shorter than its width. What lies between two
    openings is a band: a kettle on top of a dishwasher's heater falls in another band than the heater.
    """
    margin = widths[-1]
    padded = functional.pad(mains_w[:, None], (margin, margin), mode="replicate")
    opened = [mains_w[:, None]]
    for width in widths:
        cut = margin - width + 1
        opened.append(sliding(sliding(padded[..., cut:-cut], width, torch.minimum), width, torch.maximum))
    levels_w = torch.cat(opened, 1)
    bands_w, pulses_w = levels_w[:, :-1] - levels_w[:, 1:], levels_w[:, :1] - levels_w[:, 1:]
    # A switching in the middle of a reading shows its whole height only across two.
    steps_w = (
        torch.cat([opened[0], padded[..., margin + 1 : 1 - margin]], 1)
        - padded[..., margin - 1 : -margin - 1]
    )
    sizes, signs = torch.log1p(steps_w.abs() / 10), steps_w.sign()
    inputs = [
        torch.log1p(bands_w / 20) / 2,
        (pulses_w / 1500).clamp(max=5),
        torch.log1p(pulses_w[:, -1:] / 20) / 2 - 1,
        sizes * signs / 2,
        (steps_w / 1000).clamp(-5, 5),
        (sizes[:, :1] - 1) / 2,
        (1 - (sizes[:, 1:] - _STEP_BINS).abs() / _STEP_BIN_WIDTH).relu() * signs[:, 1:] * 2,
    ]
    return torch.cat(inputs, 1), bands_w
