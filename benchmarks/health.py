"""Sensor health, on simulated mains: `python -m benchmarks.health [clips | nights]`.

`clips`   how often a short clip gets the right fault
`nights`  what the health step costs for each site and night
"""

import argparse
import shutil
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.harness import print_table, scratch
from nilm_etl import Compute, SourceOptions, ingest, open_lake, simulate_mains
from nilm_etl.lake import pending
from nilm_etl.simulation import APPLIANCES, mains_capture
from nilm_models.health import check, update_health

HOMES, SECONDS, RATE = 100, 40, 4800
FLEET_SITES = 200  # more would go to workers, whose time this process does not see
PATTERN = "{site}_{utc:%Y%m%d%H}.npy"
FIRST_SEED = 1000  # the rules were worked out on lower seeds
RIGHT_FAULTS = {"sound": None, "reversed": "reversed", "wrong phase": "wrong_phase", "clipped": "clipped"}


def measured(source: Path, lake: Path, options: SourceOptions | None = None) -> pa.Table:
    ingest(source, lake, options=options, compute=Compute(1))
    opened = open_lake(lake)
    return pa.concat_tables(opened.measurements(site) for site in opened.mains_sites())


def write_clips(folder: Path, seed: int, has_solar: bool) -> None:
    """One home, with up to six appliances, as each kind of sensor records it. Solar homes are seen by day."""
    random = np.random.default_rng(seed)
    start = datetime(2024, 3, 4, random.integers(6, 18) if has_solar else random.integers(24), tzinfo=UTC)
    hertz, volts = (60, 120) if seed % 3 == 0 else (50, 230)
    mains = mains_capture(
        SECONDS,
        appliances=random.choice(list(APPLIANCES), random.integers(7)).tolist(),
        base_w=random.uniform(20, 400),
        solar_w=has_solar * random.uniform(300, 6000),
        start_time=start,
        sample_rate=RATE,
        mains_frequency=hertz,
        mains_voltage=volts,
        seed=seed,
    )
    currents = (
        mains.current,
        -mains.current,
        np.roll(mains.current, random.choice([-1, 1]) * RATE // hertz // 3),
        np.clip(mains.current, *(0.7 * np.quantile(mains.current, [0.01, 0.99]))),
    )
    for sensor, current in zip(RIGHT_FAULTS, currents, strict=True):
        np.save(folder / f"{sensor}-{seed}_{start:%Y%m%d%H}.npy", np.float32([mains.voltage, current]))


def clips() -> None:
    rows = []
    for has_solar in (False, True):
        with scratch() as folder:
            (folder / "clips").mkdir()
            for seed in range(FIRST_SEED, FIRST_SEED + HOMES):
                write_clips(folder / "clips", seed, has_solar)
            options = SourceOptions(RATE, kind="mains", path_pattern=PATTERN)
            health = check(measured(folder / "clips", folder / "lake", options), as_of="2024-03-04").health
        for sensor, right in RIGHT_FAULTS.items():
            found = Counter(it["fault"] for it in health.to_pylist() if it["site"].startswith(sensor))
            correct, open_ = found.pop(right, 0), found.pop("unknown_polarity", 0)
            missed = found.pop(None, 0)
            rows.append([sensor, "yes" if has_solar else "no", correct, open_, found.total(), missed])
    columns = ["Sensor", "Solar", "Right", "Left open", "Another fault", "Missed"]
    print_table(f"{HOMES} simulated homes, each seen once for {SECONDS} s", columns, rows)


def night_seconds(lake: Path) -> float:
    """The CPU time of the health step for what was just ingested, which then counts as done."""
    opened, started = open_lake(lake), time.process_time()
    update_health(opened)
    seconds = time.process_time() - started
    pending.clear(opened.storage, pending.read(opened.storage).names)
    return seconds


def nights(sites: int) -> None:
    """Many sites show the cost of the lake's small files, and one whole day that of judging it."""
    start, options = datetime(2024, 3, 4, tzinfo=UTC), SourceOptions(RATE, kind="mains", path_pattern=PATTERN)
    with scratch() as folder:
        for night in range(2):
            (source := folder / f"night-{night}").mkdir()
            mains = mains_capture(10, sample_rate=RATE, seed=night)
            for site in range(sites):
                samples = np.float32([mains.voltage, mains.current * (1 + site / sites)])
                np.save(source / f"home-{site}_{start + timedelta(night):%Y%m%d%H}.npy", samples)
            ingest(source, folder / "fleet", options=options)
            fleet_s = night_seconds(folder / "fleet")
        simulate_mains(folder / "day", seconds=86_400, solar_w=4000, start_time=start, sample_rate=2000)
        ingest(folder / "day", folder / "lake")
        day_s = min(night_seconds(shutil.copytree(folder / "lake", folder / f"copy-{it}")) for it in range(5))
    rows = [
        [f"The second night of {sites:,} sites, 10 s each", 1000 * fleet_s / sites],
        ["A whole day of one site with solar, best of five", 1000 * day_s],
    ]
    print_table("The health step, on one core", ["Night", "CPU ms a site, or s for 1,000 sites"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["clips", "nights"], help="By default, both.")
    part = parser.parse_args().part
    if part != "nights":
        clips()
    if part != "clips":
        nights(FLEET_SITES)
