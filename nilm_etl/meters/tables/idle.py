"""In a long table, a device that has no row while other loads have a reading was idle."""

from dataclasses import replace

import numpy as np

from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.readings.registers import is_register
from nilm_etl.meters.vocabulary.names import is_plain
from nilm_etl.meters.vocabulary.terms import DEVICE, TOTAL, WHOLE_SITE, says

# A series that never reads zero, and lacks this share of the rows in several spells, has rows only when on.
_IDLE_SHARE, _IDLE_SPELLS = 0.25, 3
_MOST = 0.8


def idle_rows(series: list[Readings], label_columns: list[str]) -> list[Readings]:
    """Rows of zeros for those of one meter's series that are listed only when they are on."""
    loads = [[at for at, name in enumerate(it.names) if not it.why_no_load(name)] for it in series]
    if sum(map(bool, loads)) < 2 or series[0].absent_is_zero:
        return []
    read = [~np.isnan(it.values[:, own]).all(axis=1) for it, own in zip(series, loads, strict=True)]
    moments = np.concatenate([it.moments[rows] for it, rows in zip(series, read, strict=True)])
    clock = np.concatenate([it.clock[rows] for it, rows in zip(series, read, strict=True)])
    moments, first, counts = np.unique(moments, return_index=True, return_counts=True)
    of_devices = any(says(name, DEVICE) for name in label_columns)
    idle = []
    for one, own in zip(series, loads, strict=True):
        absent = ~np.isin(moments, one.moments)
        is_in_step = own and not absent.all() and (counts[~absent] > 1).mean() > _MOST
        if is_in_step and absent.any() and _is_listed_only_when_on(one, absent, of_devices):
            zeros = np.full((absent.sum(), len(one.names)), np.nan)
            zeros[:, own] = 0
            idle.append(replace(one, moments=moments[absent], clock=clock[first][absent], values=zeros))
    return idle


def _is_listed_only_when_on(series: Readings, absent: np.ndarray, is_device: bool) -> bool:
    texts = [*series.names, *(text for texts in series.labels.values() for text in texts)]
    is_main = any(is_plain(text) and (says(text, WHOLE_SITE) or says(text, TOTAL)) for text in texts)
    if is_main or any(map(is_register, series.values.T)) or (series.values == 0).all(axis=1).any():
        return False
    steps = np.diff(np.flatnonzero(~absent), prepend=-1, append=len(absent))
    # Rows at every fourth time are readings of a longer interval.
    is_coarser = len(steps) > 2 and steps[1] > 1 and (steps[1:-1] == steps[1]).mean() > _MOST
    has_spells = (steps > 1).sum() >= _IDLE_SPELLS and absent.mean() >= _IDLE_SHARE
    return not is_coarser and (has_spells or is_device)
