"""A lake's homes with waveform sensors, as labelled houses: appliances' energy stands for sub-meters."""

from functools import partial

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.homes import Home, Homes
from nilm_etl.lake import open_lake
from nilm_etl.lake.meter_readings import is_of_readings
from nilm_etl.lake.site_tables import read_months
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, is_named

_WHOLE_MINUTE_S = 59  # a few cycles are lost between two files
_HIDING_SHARE = 0.5  # of an appliance's usual power. So much without a name could be that appliance


def lake_homes(lake: Location, beside: Homes | None = None) -> Homes:
    """The homes of a lake that have waveform sensors, for `train_readings` and `evaluate_readings`.

    Only whole, trusted minutes count, and never what a readings model estimated. An appliance is off only in
    minutes in which too little energy is unnamed to hide it. In the others it counts as not metered.

    Parameters
    ----------
    lake : path or URL
        A lake whose energy `disaggregate_lake` has named with a model.
    beside : Homes, optional
        From `nilm_etl.homes.read_homes`, to be used too. A site that is in both is taken from these.

    Returns
    -------
    Homes
        With a reading a minute. What is made from them is noted in the lake, for `erase`.

    Raises
    ------
    InputError
        If there is no lake, or none of its sensors' energy has an appliance's name.
    """
    opened, beside = open_lake(lake), beside or Homes({})
    storage = opened.storage
    sites = [site for site in opened.mains_sites() if site is not None and _has_labels(storage, site)]
    if not sites:
        raise InputError(
            f"{storage} has no site whose waveform sensor has named an appliance in a whole minute: "
            "ingest mains with their sites, and run `nilm disaggregate --lake` with --model"
        )
    readers = {site: partial(_home, storage, site) for site in sites}
    return Homes({**readers, **beside.readers}, beside.unused, beside.notes, (storage.url,))


def _has_labels(storage: Storage, site: str) -> bool:
    months = map(_sound_rows, read_months(storage, "energy", site))
    return any(is_named(name) for rows in months for name in rows["appliance"].unique().to_pylist())


def _sound_rows(rows: pa.Table) -> pa.Table:
    whole = rows["trusted"].to_numpy() & (rows["recorded_s"].to_numpy() >= _WHOLE_MINUTE_S)
    rows = rows.filter(whole & ~is_of_readings(rows) & rows["time"].is_valid().to_numpy())
    return rows.select(["time", "appliance", "energy_wh", "recorded_s"])


def _home(storage: Storage, site: str) -> Home:
    rows = pa.concat_tables(map(_sound_rows, read_months(storage, "energy", site)))
    time, minute = np.unique(rows["time"].to_numpy(), return_inverse=True)
    coded = rows["appliance"].combine_chunks().dictionary_encode()
    names, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    watts = 3600 * rows["energy_wh"].to_numpy() / rows["recorded_s"].to_numpy()

    def sum_of(*chosen: str) -> np.ndarray:
        own = np.isin(names, chosen)[codes]
        return np.bincount(minute[own], watts[own], len(time)).astype(np.float32)

    unnamed_w = sum_of(
        *(name for name in names if not is_named(name) and name not in (ALWAYS_ON, GENERATION))
    )
    appliances_w = {name: as_sub_meter(sum_of(name), unnamed_w) for name in names if is_named(name)}
    return Home(site, time.astype("M8[ns]"), 60.0, sum_of(*names), appliances_w)


def as_sub_meter(booked_w: np.ndarray, unnamed_w: np.ndarray) -> np.ndarray:
    usual_w = np.median(booked_w[on]) if (on := booked_w > 0).any() else 0
    return np.where(on | (unnamed_w < _HIDING_SHARE * usual_w), booked_w, np.float32("nan"))
