"""What was said of each recording by the fold that had not seen it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_models.model.decision import Identification
from nilm_models.model.mixtures import Mixtures
from nilm_models.training.ensembles import Ensemble
from nilm_models.training.examples import Examples
from nilm_models.training.states import fit_states


@dataclass(frozen=True)
class Outcomes:
    """Arrays with a row for each held-out recording. Classes are indices into `types`."""

    ensembles: Sequence[Ensemble]
    identified: Sequence[Identification]  # by each of them
    types: np.ndarray
    tested: Examples
    fold: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    unknown: np.ndarray
    unknown_reason: np.ndarray

    @classmethod
    def of(cls, examples: Examples, ensembles: Sequence[Ensemble]) -> "Outcomes":
        test_rows = [ensemble.training_set.test_rows for ensemble in ensembles]
        types, tested = np.unique(examples.labels), examples[np.concatenate(test_rows)]
        answers = [identify_test_rows(examples, ensemble) for ensemble in ensembles]
        predicted, confidence, unknown, reason = (
            np.concatenate([getattr(answer, name) for answer in answers])
            for name in ("predicted", "confidence", "unknown", "unknown_reason")
        )
        fold = np.repeat(np.arange(len(test_rows)), [len(rows) for rows in test_rows])
        truth, named = np.searchsorted(types, tested.labels), np.searchsorted(types, predicted)
        return cls(ensembles, answers, types, tested, fold, truth, named, confidence, unknown, reason)

    def predicted_with(self, probabilities: Callable[[Ensemble], np.ndarray]) -> np.ndarray:
        """The classes that would have been named, had each fold answered with these probabilities."""
        names = [
            np.array(fold.training_set.types)[probabilities(fold).argmax(axis=1)] for fold in self.ensembles
        ]
        return np.searchsorted(self.types, np.concatenate(names).astype(object))

    def parquet(self, more_columns: dict[str, Any]) -> bytes:
        columns = {
            "recording": self.tested.recordings,
            "site": self.tested.sites,
            "label": self.tested.labels,
            "fold": self.fold,
            "predicted": self.types[self.predicted],
            "confidence": self.confidence,
            "unknown": self.unknown,
            "unknown_reason": pa.array(self.unknown_reason, pa.string()),
        }
        content = pa.BufferOutputStream()
        pq.write_table(pa.table(columns | more_columns), content)
        return content.getvalue().to_pybytes()


def identify_test_rows(examples: Examples, ensemble: Ensemble) -> Identification:
    """The answers that this ensemble would give as a saved model."""
    tested = examples[ensemble.training_set.test_rows]
    members = ensemble.test_probabilities[:, ensemble.members]
    found = ensemble.decider.decide(tested.waves, tested.frequency_hz, tested.harmonics, members)
    types = ensemble.training_set.types
    states = fit_states(examples[ensemble.training_set.train_rows], types)
    mixtures = Mixtures(types, states, ensemble.inner_evaluation())
    return mixtures.list_appliances(found, tested.harmonics, "appliance")
