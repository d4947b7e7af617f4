"""Training a network: on a GPU in mixed precision when there is one, with checkpoints that resume."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nilm_models.members.networks import Network

Inputs = Callable[[np.ndarray], dict[str, np.ndarray]]  # a network's inputs for some rows, made on demand


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float

    @classmethod
    def plan(cls, rows: int, epochs: int, pretrained: bool) -> "Schedule":
        batch = min(rows, 16 if pretrained else 64)
        return cls(epochs * (rows // batch), batch, 1e-4 if pretrained else 4e-3)

    def rate_share(self, step: int) -> float:
        """A short warm-up, then a cosine to zero."""
        return float(min((step + 1) / (0.15 * self.steps), (1 + np.cos(np.pi * step / self.steps)) / 2))


def best_device() -> tuple[str, torch.dtype | None]:
    """Where to train, and the narrow type of mixed precision there."""
    if torch.cuda.is_available():
        return "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported(
            including_emulation=False
        ) else torch.float16
    return "cpu", None


class Descent:
    """A network with the state of its optimiser."""

    def __init__(self, network: Network, schedule: Schedule, device: str, narrow: torch.dtype | None) -> None:
        self.network, self.schedule, self.device, self.narrow = network.to(device), schedule, device, narrow
        self.optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        self.scaler = torch.amp.GradScaler(device, enabled=narrow is torch.float16)
        self.steps_done = 0

    def run(
        self, inputs: Inputs, truth: np.ndarray, seed: int, checkpoint: Path, seconds_between: float = 60
    ) -> None:
        """Carry on from `checkpoint` if it exists. A resumed run sees the batches that a whole one would."""
        if checkpoint.exists():
            self._restore(checkpoint)
        saved_at = time.monotonic()
        per_epoch = len(truth) // self.schedule.batch
        while self.steps_done < self.schedule.steps:
            epoch, first = divmod(self.steps_done, per_epoch)
            order = np.random.default_rng([seed, epoch]).permutation(len(truth))
            for rows in order[: per_epoch * self.schedule.batch].reshape(per_epoch, -1)[first:]:
                torch.default_generator.manual_seed(seed + self.steps_done)  # for dropout
                self.step(inputs(rows), truth[rows])
                if time.monotonic() - saved_at >= seconds_between:
                    self._save(checkpoint)
                    saved_at = time.monotonic()

    def step(self, inputs: dict[str, np.ndarray], truth: np.ndarray) -> None:
        self.network.train()
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.learning_rate * self.schedule.rate_share(self.steps_done)
        with torch.autocast(self.device, dtype=self.narrow, enabled=self.narrow is not None):
            scores = self._scores(inputs)
        target = torch.from_numpy(truth).to(self.device)
        loss = torch.nn.functional.cross_entropy(scores.float(), target, label_smoothing=0.05)
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.steps_done += 1

    def probabilities(self, inputs: Inputs, count: int) -> np.ndarray:
        self.network.eval()
        batches = np.array_split(np.arange(count), -(-count // self.schedule.batch))
        with torch.no_grad():
            return torch.cat([self._scores(inputs(rows)).softmax(dim=1) for rows in batches]).cpu().numpy()

    def _scores(self, inputs: dict[str, np.ndarray]) -> torch.Tensor:
        return self.network(
            **{name: torch.from_numpy(array).to(self.device) for name, array in inputs.items()}
        )

    def _save(self, checkpoint: Path) -> None:
        parts = {name: getattr(self, name).state_dict() for name in ("network", "optimiser", "scaler")}
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        torch.save({**parts, "steps_done": self.steps_done}, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)

    def _restore(self, checkpoint: Path) -> None:
        saved = torch.load(checkpoint, map_location=self.device, weights_only=True)
        self.steps_done = saved.pop("steps_done")
        for name, state in saved.items():
            getattr(self, name).load_state_dict(state)
