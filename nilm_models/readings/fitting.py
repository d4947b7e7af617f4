"""Training one network, and exporting it. Only workers import this, since it imports torch."""

import io
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nilm_models.model.runtime import start_session
from nilm_models.readings.network import PowerNetwork
from nilm_models.readings.windows import Windows

_MATRIX_RATE, _OTHER_RATE, _WEIGHT_DECAY = 0.01, 0.005, 0.05
_WARM_UP_SHARE, _COOL_DOWN_SHARE = 0.04, 0.7  # of the steps
_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's polynomial (Jordan et al. 2024)
# Windows show a rare appliance more often than homes do. Its odds are taken this far back, not all the
# way, since a network is less sure of another home's appliance than of those that it was shown.
_PRIOR_CORRECTION = 0.4
_EXPORT_TOLERANCE = 5e-3


def fit_network(windows: Windows, steps: int, seed: int) -> bytes:
    """An ONNX graph from `mains` to each appliance's chance of being `on`, and its `watts` if so."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    network = PowerNetwork(windows.layout, len(windows.on_w)).to(memory_format=torch.channels_last)
    narrow = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    optimiser, loss = _Muon(network, torch.bfloat16 if narrow else torch.float32), _Loss(windows)
    for step in range(steps):
        mains_w, true_w = map(torch.from_numpy, windows.batch())
        network.zero_grad()
        odds, watts = network(mains_w, narrow)
        loss(odds, watts, true_w).backward()
        optimiser.step(min((step + 1) / (_WARM_UP_SHARE * steps), 1, (1 - step / steps) / _COOL_DOWN_SHARE))
    shift = _PRIOR_CORRECTION * torch.log(torch.from_numpy(windows.on_shares) / loss.on_shares)
    return _exported(_Answers(network, shift.float()).eval(), mains_w[:1])


class _Loss:
    """Cross-entropy of being on, and the absolute error while on. Unmetered readings count for nothing."""

    def __init__(self, windows: Windows) -> None:
        self._on_w, self._usual_w = torch.from_numpy(windows.on_w)[:, None], torch.from_numpy(windows.usual_w)
        self._on, self._metered = torch.full_like(self._usual_w, 0.01), torch.full_like(self._usual_w, 0.1)

    @property
    def on_shares(self) -> Tensor:
        """Of the metered readings so far."""
        return self._on / self._metered

    def __call__(self, odds: Tensor, watts: Tensor, true_w: Tensor) -> Tensor:
        metered, on = (~true_w.isnan()).float(), (true_w > self._on_w).float()
        self._on += on.mean((0, 2))
        self._metered += metered.mean((0, 2))
        entropy = functional.binary_cross_entropy_with_logits(odds, on, metered, reduction="none")
        error_w = (watts - true_w.nan_to_num()).abs() * on
        # Weighted, or the fridge, which is on half of the time, would be all that the network learns.
        return ((entropy.mean((0, 2)) + error_w.mean((0, 2)) / self._usual_w) / self.on_shares.sqrt()).sum()


class _Muon:
    """Orthogonalised momentum for the hidden convolutions, and AdamW for the rest.

    torch's own Muon takes only 2-D weights, and always uses bfloat16, which is slow on most processors.
    """

    def __init__(self, network: PowerNetwork, dtype: torch.dtype) -> None:
        self._all, self._dtype = list(network.parameters()), dtype
        self._momenta = {
            it: torch.zeros_like(it) for it in self._all if it.ndim > 1 and it is not network.head.weight
        }
        others = [it for it in self._all if it not in self._momenta]
        self._adam = torch.optim.AdamW(
            others, betas=(_MOMENTUM, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )

    @torch.no_grad()
    def step(self, share: float) -> None:
        nn.utils.clip_grad_norm_(self._all, 1.0, foreach=True)
        self._adam.param_groups[0]["lr"] = share * _OTHER_RATE
        self._adam.step()
        rate, (linear, cubic, quintic) = share * _MATRIX_RATE, _NEWTON_SCHULZ
        for weight, momentum in self._momenta.items():
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = weight.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self._dtype)
            update = update / (update.norm() + 1e-7)
            for _ in range(4):
                gram = update @ update.T
                update = update.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), update, beta=linear)
            weight.mul_(1 - rate * _WEIGHT_DECAY).add_(update.view(weight.shape), alpha=-rate)


class _Answers(nn.Module):
    def __init__(self, network: PowerNetwork, shift: Tensor) -> None:
        super().__init__()
        self.network, self.shift = network, shift[:, None]

    def forward(self, mains_w: Tensor) -> tuple[Tensor, Tensor]:
        odds, watts = self.network(mains_w)
        return (odds + self.shift).sigmoid(), watts


@torch.no_grad()
def _exported(answers: _Answers, mains_w: Tensor) -> bytes:
    """Checked against the network, on a longer stretch than it was traced with."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about tracing
        torch.onnx.export(
            answers,
            (mains_w,),
            graph,
            input_names=["mains"],
            output_names=["on", "watts"],
            dynamic_axes={"mains": {1: "readings"}, "on": {2: "readings"}, "watts": {2: "readings"}},
            dynamo=False,  # the newer exporter takes seconds
        )
    longer = mains_w.repeat(1, 2)
    exported = start_session(graph.getvalue(), 1).run(None, {"mains": longer.numpy()})
    for theirs, ours in zip(exported, answers(longer), strict=True):
        if not np.allclose(theirs, ours.numpy(), _EXPORT_TOLERANCE, _EXPORT_TOLERANCE):
            raise RuntimeError("the ONNX graph of a network for readings differs from it")
    return graph.getvalue()
