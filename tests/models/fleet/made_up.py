"""A lake whose tables are made up, with what pandas makes of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import soundfile

from nilm_etl.lake import ingest, open_lake, pending, site_tables
from nilm_etl.simulation import mains_capture

HOSTILE = "../<img src=x onerror=alert(1)>/{{7*7}}\x1b[2J"
ZONES = {"london": "Europe/London", "sunny": "America/New_York", HOSTILE: None}
# Both zones leave summer time within these days.
FIRST, STOP = pd.Timestamp("2024-10-25 09:30", tz="UTC"), pd.Timestamp("2024-11-04 12:00", tz="UTC")
NOTHING_CAME = "Nothing was delivered."


def lake_of(folder, starts):
    """A lake that knows each site from a second of its mains, and has nothing pending."""
    (source := folder / "source").mkdir()
    house = mains_capture(1, uses=[], sample_rate=2000)
    rows = []
    for number, (site, start) in enumerate(starts.items()):
        samples = np.c_[house.voltage / 512, house.current * (1 + number / 1000) / 256]
        soundfile.write(source / f"{number}.wav", samples, 2000, "FLOAT")
        rows.append({"path": f"{number}.wav", "site": site, "start_time": start.isoformat()})
    scales = {"voltage_column": 0, "current_column": 1, "voltage_scale": 512, "current_scale": 256}
    pd.DataFrame(rows).assign(kind="mains", **scales).to_csv(source / "manifest.csv", index=False)
    ingest(source, folder / "lake")
    storage = open_lake(folder / "lake").storage
    pending.clear(storage, pending.read(storage).names)
    return storage


def energy_rows(site, times, watts, seed=0, recorded_s=60.0, trusted=True):
    """`watts` has each appliance's power, and the share of the minutes in which it is on."""
    random = np.random.default_rng(seed)
    minutes = pd.DataFrame({"site": site, "time": times, "recorded_s": recorded_s, "trusted": trusted})
    parts = []
    for name, (power_w, share) in watts.items():
        wh = power_w * minutes.recorded_s / 3600 * (1 if name == "always_on" else random.random(len(times)))
        parts.append(minutes.assign(appliance=name, energy_wh=wh)[random.random(len(times)) < share])
    return (
        pd.concat(parts, ignore_index=True)
        .sort_values("time", kind="stable")
        .astype({"recorded_s": "float32"})
    )


def health_rows(site, zone, energy, last_day):
    minutes = energy.query("appliance == 'always_on'")
    covered_s = minutes.groupby(minutes.time.dt.tz_convert(zone or "UTC").dt.date).recorded_s.sum()
    days = pd.date_range(covered_s.index[0], last_day).date
    rows = pd.DataFrame({"day": days, "covered_s": covered_s.reindex(days, fill_value=0).to_numpy()})
    problem, fault = (np.where(rows.covered_s, None, it) for it in (NOTHING_CAME, "missing"))
    return rows.assign(site=site, channel="1", timezone=zone, problem=problem, fault=fault)


def store(storage, site, energy, health):
    types = {
        "time": pa.timestamp("us", "UTC"),
        "day": pa.date32(),
        "timezone": pa.string(),
        "problem": pa.string(),
        "fault": pa.string(),
    }
    for name, rows in (("energy", energy), ("health", health)):
        table = pa.table({column: pa.array(rows[column], types.get(column)) for column in rows})
        site_tables.replace_span(storage, name, site, table)


def three_sites(folder):
    """London misses a day and a half, sunny exports, and the third loses a phase at times and then stops."""
    times = pd.date_range(FIRST, STOP, freq="min", inclusive="left")
    kept = times[(times < "2024-10-29 00:00Z") | (times >= "2024-10-30 12:00Z")]
    early = times[times < "2024-10-28 00:00Z"]
    base = {"unknown": (200, 1), "Kettle": (3000, 0.05), "load 3": (400, 0.2)}
    energy = {
        "london": energy_rows(
            "london", kept, {"always_on": (90, 1), **base}, 1, np.where(kept.minute, 60, 15)
        ),
        "sunny": energy_rows("sunny", times, {"always_on": (60, 1), **base, "generation": (-2000, 0.4)}, 2),
        HOSTILE: energy_rows(
            HOSTILE, early, {"always_on": (150, 1), **base, HOSTILE: (900, 0.1)}, 3, trusted=early.hour != 18
        ),
    }
    energy[HOSTILE].loc[lambda rows: ~rows.trusted, "energy_wh"] /= 2
    health = {site: health_rows(site, ZONES[site], rows, "2024-11-04") for site, rows in energy.items()}
    storage = lake_of(folder, {site: rows.time.max() for site, rows in energy.items()})
    for site in energy:
        store(storage, site, energy[site], health[site])
    return pd.concat(energy.values(), ignore_index=True), pd.concat(health.values(), ignore_index=True)


def cost_of(rows, zone):
    """Under the manual's tariff, a minute at a time."""
    cost, days = 0.0, set()
    for time, wh in rows.groupby("time").energy_wh.sum().tz_convert(zone).items():
        clock = f"{time:%H:%M}"
        if wh < 0:
            price = 0.15
        elif "16:00" <= clock < "19:00" and time.day_name() not in ("Saturday", "Sunday"):
            price = 0.40
        else:
            price = 0.25 if "05:30" <= clock < "23:30" else 0.08
        cost += price * wh / 1000
        days.add(time.date())
    return cost + 0.5 * len(days)
