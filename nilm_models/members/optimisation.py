"""Training a network: on a GPU in mixed precision when there is one, with checkpoints that resume."""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from nilm_etl.core.storage import Storage
from nilm_models.members.networks import Network

Inputs = Callable[[np.ndarray], dict[str, np.ndarray]]  # a network's inputs for some rows, made on demand
Checkpoint = tuple[Storage, str]  # a folder, and a name in it

# Rows in a batch, and the peak learning rate. A pretrained network is large, and must keep what it knows.
_PRETRAINED_STEP = (16, 1e-4)
_SMALL_STEP = (64, 4e-3)
_WARM_UP_SHARE = 0.15  # of the steps: a transformer diverges if it starts at the peak rate
_WEIGHT_DECAY = 0.05  # as Swin was trained
_LABEL_SMOOTHING = 0.05  # keeps a network from being certain of its training rows
_GRADIENT_NORM_LIMIT = 1.0  # so that one odd batch cannot undo the others


@dataclass(frozen=True)
class LearningSchedule:
    steps: int
    batch: int
    learning_rate: float

    @classmethod
    def plan(cls, rows: int, epochs: int, pretrained: bool) -> "LearningSchedule":
        most_rows, learning_rate = _PRETRAINED_STEP if pretrained else _SMALL_STEP
        batch = min(rows, most_rows)
        return cls(epochs * (rows // batch), batch, learning_rate)

    def rate_share(self, step: int) -> float:
        """A short warm-up, then a cosine to zero."""
        return float(
            min((step + 1) / (_WARM_UP_SHARE * self.steps), (1 + np.cos(np.pi * step / self.steps)) / 2)
        )


def best_device() -> tuple[str, torch.dtype | None]:
    """Where to train, and the narrow type of mixed precision there."""
    if not torch.cuda.is_available():
        return "cpu", None
    return "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.half


class NetworkTrainer:
    """A network with the state of its optimiser."""

    def __init__(
        self, network: Network, schedule: LearningSchedule, device: str, narrow: torch.dtype | None
    ) -> None:
        self.network, self.schedule, self.device, self.narrow = network.to(device), schedule, device, narrow
        self.optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        self.scaler = torch.amp.GradScaler(device, enabled=narrow is torch.float16)
        self.steps_done = 0

    def run(
        self,
        inputs: Inputs,
        truth: np.ndarray,
        seed: int,
        checkpoint: Checkpoint,
        seconds_between: float = 60,
    ) -> None:
        """Carry on from `checkpoint` if it exists. A resumed run sees the batches that a whole one would."""
        self._restore(*checkpoint)
        saved_at = time.monotonic()
        per_epoch = len(truth) // self.schedule.batch
        while self.steps_done < self.schedule.steps:
            epoch, first = divmod(self.steps_done, per_epoch)
            order = np.random.default_rng([seed, epoch]).permutation(len(truth))
            for rows in order[: per_epoch * self.schedule.batch].reshape(per_epoch, -1)[first:]:
                torch.default_generator.manual_seed(seed + self.steps_done)  # for dropout
                self.step(inputs(rows), truth[rows])
                if time.monotonic() - saved_at >= seconds_between:
                    self._save(*checkpoint)
                    saved_at = time.monotonic()

    def step(self, inputs: dict[str, np.ndarray], truth: np.ndarray) -> None:
        self.network.train()
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.learning_rate * self.schedule.rate_share(self.steps_done)
        with torch.autocast(self.device, dtype=self.narrow, enabled=self.narrow is not None):
            scores = self._scores(inputs)
        target = torch.from_numpy(truth).to(self.device)
        loss = torch.nn.functional.cross_entropy(scores.float(), target, label_smoothing=_LABEL_SMOOTHING)
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), _GRADIENT_NORM_LIMIT, foreach=True)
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

    def _save(self, folder: Storage, name: str) -> None:
        """A worker that cannot reach the run's folder does without."""
        parts = {part: getattr(self, part).state_dict() for part in ("network", "optimiser", "scaler")}
        with suppress(OSError):
            if folder.exists(""):
                with folder.writing(name) as file:
                    torch.save({**parts, "steps_done": self.steps_done}, file)

    def _restore(self, folder: Storage, name: str) -> None:
        try:
            content = folder.read(name)
        except OSError:
            return
        saved = torch.load(io.BytesIO(content), map_location=self.device, weights_only=True)
        self.steps_done = saved.pop("steps_done")
        for part, state in saved.items():
            getattr(self, part).load_state_dict(state)
