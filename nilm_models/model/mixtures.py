"""From the members' one name, and the sets of states that fit, to the list of what is running."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.model.decision import OFF, OTHER_SUPPLY, SEVERAL, Identification
from nilm_models.model.inputs import Harmonics
from nilm_models.model.states import SteadyState

if TYPE_CHECKING:
    from nilm_models.model.explainer import Explainer, Explanation

_KINDS = ("appliance", "mains", "switching")
_UNMEASURABLE = (OFF, OTHER_SUPPLY)
# A type is listed when its chance of running is above this. Loads never met make a mains less certain than
# the search can know, so more is asked there.
_SURE, _SURE_ON_MAINS = 0.8, 0.95
_SECONDED = 0.7  # enough for the name that the members trust too
# A home's standby is electronics of tens of watts, much like a laptop. So on a mains a load under this is
# listed only if what is left unexplained is under this share of it.
_STANDBY_W, _CLEAR_OF_STANDBY = 100.0, 0.25
# From this chance of a mixture, one name is trusted only if the mixture probably holds it too.
_SUSPECTED = 0.5
# A wave with less novelty is a recorded appliance again, and a mere suspicion does not tell against it.
_MET_BEFORE = 0.2


class Mixtures:
    """Lists what is running, by a model's types and states. With no states, only a trusted name is listed."""

    def __init__(self, types: list[str], states: list[SteadyState] | None, tested: dict[str, Any]) -> None:
        """`tested` is the inner folds' evaluation."""
        self._types, self._states = np.array(types, dtype=object), states or []
        # Names carry over to a new site as well as they did to held-out ones, and less well within a sum.
        self._trust = tested["accuracy"] ** 2 if tested.get("protocol") == "site" else 0.0
        self._explainers: dict[bool, Explainer] = {}

    def list_appliances(self, found: Identification, harmonics: Harmonics, kind: str) -> Identification:
        """Where several are running, list them, and take the trust from the one name."""
        if kind not in _KINDS:
            raise InputError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        mains = kind == "mains"
        explained = self._explain(harmonics, mains) if self._states and kind != "switching" else None
        several = np.array([reason not in _UNMEASURABLE for reason in found.unknown_reason], bool)
        several &= mains or (explained is not None and _is_mixture(explained, found))
        if not several.any():
            return found
        names, powers = found.appliances.copy(), found.appliance_powers_w.copy()
        probabilities = found.probabilities.copy()
        for row in np.flatnonzero(several):
            names[row], powers[row] = [], []
            if explained is not None:
                least = np.full(len(self._types), _SURE_ON_MAINS if mains else _SURE)
                if not found.unknown[row]:
                    least[probabilities[row].argmax()] = _SECONDED
                power_w, mains_w = (
                    explained.power_w[row],
                    harmonics.volts[row] * harmonics.current[row, 1].real,
                )
                sure = _listed(explained.running[row] > least, power_w, mains_w if mains else 0)
                names[row], powers[row] = self._types[sure].tolist(), power_w[sure].tolist()
                # The members' vote stands only for the chance that the largest load is none that was met.
                largest = explained.largest[row]
                revised = largest + max(0, 1 - largest.sum()) * probabilities[row]
                if mains or revised.argmax() in sure:  # a search that is unsure overrules nothing
                    probabilities[row] = revised
        return replace(
            found,
            predicted=self._types[probabilities.argmax(axis=1)],
            confidence=probabilities.max(axis=1),
            probabilities=probabilities,
            unknown=found.unknown | several,
            unknown_reason=np.where(several, SEVERAL, found.unknown_reason),
            appliances=names,
            appliance_powers_w=powers,
        )

    def _explain(self, harmonics: Harmonics, mains: bool) -> "Explanation":
        if mains not in self._explainers:
            from nilm_models.model.explainer import Explainer  # Numba is slow to import

            self._explainers[mains] = Explainer(self._states, len(self._types), mains, self._trust)
        return self._explainers[mains](harmonics)


def _listed(sure: np.ndarray, power_w: np.ndarray, mains_w: float) -> np.ndarray:
    """The sure types, largest first, without those that may be the standby of a mains of this power."""
    least_w = np.clip((mains_w - power_w[sure].sum()) / _CLEAR_OF_STANDBY, 0, _STANDBY_W)
    types = np.flatnonzero(sure & (power_w > least_w))
    return types[np.argsort(-power_w[types])]


def _is_mixture(explained: "Explanation", found: Identification) -> np.ndarray:
    chance = explained.in_company.max(axis=1)
    holds_guess = explained.running[np.arange(len(chance)), found.probabilities.argmax(axis=1)] > _SUSPECTED
    return (chance > _SURE) | ((chance > _SUSPECTED) & ~holds_guess & (found.novelty > _MET_BEFORE))
