"""The first paper's stack, for timing only: Swin-T at 224 pixels and five scikit-learn members.

Swin-T keeps its random weights, which cost what trained ones do. Every choice favours this stack:
it is called with no HTTP, shown one cycle of each capture, and given this project's compiled features.
"""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from transformers import SwinConfig, SwinForImageClassification

from nilm_etl.signal import analyse, describe, draw
from nilm_etl.simulation import ApplianceCapture
from nilm_models.ensemble.fusion import Vote

_FEATURES, _PIXELS = 20, 224


class PaperStack:
    def __init__(self, training: Sequence[ApplianceCapture]) -> None:
        torch.set_num_threads(1)  # as many as one worker of the service uses
        labels = [capture.label for capture in training]
        features, _ = _describe(training)
        self._scaler = StandardScaler().fit(features)
        learners = (
            LogisticRegression(max_iter=1000),
            GaussianNB(),
            KNeighborsClassifier(),
            AdaBoostClassifier(random_state=0),
            GradientBoostingClassifier(random_state=0),
        )
        self._members = [learner.fit(self._scaler.transform(features), labels) for learner in learners]
        self._swin = SwinForImageClassification(SwinConfig(num_labels=len(set(labels)))).eval()

    def identify(self, captures: Sequence[ApplianceCapture]) -> np.ndarray:
        features, waves = _describe(captures)
        images = torch.from_numpy(draw(waves, size=_PIXELS)).float()[:, None].expand(-1, 3, -1, -1)
        with torch.inference_mode():
            from_images = self._swin(images).logits.softmax(dim=1).numpy()
        scaled = self._scaler.transform(features)
        votes = [*(member.predict_proba(scaled) for member in self._members), from_images]
        return Vote().fuse(np.stack(votes, axis=1)).probabilities


def _describe(captures: Sequence[ApplianceCapture]) -> tuple[np.ndarray, np.ndarray]:
    signatures = [analyse(each.voltage, each.current, each.sample_rate).signature() for each in captures]
    waves, frequency_hz = map(np.array, zip(*signatures, strict=True))
    return describe(waves, frequency_hz)[:, :_FEATURES], waves
