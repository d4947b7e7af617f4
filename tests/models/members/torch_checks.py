"""Trains tiny networks in several ways and saves what they answer, with a tiny `transformers` backbone."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import ResNetConfig, ResNetForImageClassification

from nilm_etl.core.storage import Storage
from nilm_models.members.backbones import find_backbone
from nilm_models.members.networks import Network
from nilm_models.members.optimisation import LearningSchedule, NetworkTrainer

folder = Path(sys.argv[1])
torch.set_num_threads(1)
truth = np.arange(64) % 2
images = (np.random.default_rng(0).random((64, 32, 32)) < 0.1).astype(np.uint8)
images[truth == 1, :8] = 1
schedule = LearningSchedule(steps=16, batch=16, learning_rate=3e-3)


def run(name, narrow=None, stop_after=None, within=folder):
    """The probabilities after training, and the number of steps that this call took."""
    torch.manual_seed(0)
    trainer = NetworkTrainer(Network(find_backbone("cnn"), 2), schedule, "cpu", narrow)
    batches = []

    def inputs(rows):
        if len(batches) == stop_after:
            raise KeyboardInterrupt
        batches.append(rows)
        return {"images": images[rows]}

    trainer.run(inputs, truth, 0, (Storage.at(within), name), seconds_between=0)
    return trainer.probabilities(lambda rows: {"images": images[rows]}, len(truth)), len(batches)


with contextlib.suppress(KeyboardInterrupt):
    run("resumed", stop_after=6)
resumed, steps_after_resuming = run("resumed")
np.savez(
    folder / "results.npz",
    truth=truth,
    steps=schedule.steps,
    resumed=resumed,
    steps_after_resuming=steps_after_resuming,
    whole=run("whole")[0],
    bfloat16=run("bfloat16", torch.bfloat16, within=folder / "elsewhere")[0],
    float16=run("float16", torch.float16)[0],
)
config = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", num_labels=7)
config.image_size = 48
ResNetForImageClassification(config).save_pretrained(folder / "resnet")
