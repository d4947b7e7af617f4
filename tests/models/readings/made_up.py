"""Homes of rectangles, whose truth is plain."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nilm_etl.homes import Home

STEP_S = 10


def made_up_home(seed, days=3, interval_s=60, owns=("Fridge", "Kettle"), start="2024-03-01"):
    random, at_s = np.random.default_rng(seed), np.arange(0, days * 86_400, STEP_S)

    def pulses(count, shortest_s, longest_s):
        on = np.zeros(len(at_s), bool)
        for start_s in random.uniform(0, at_s[-1], count):
            on |= (at_s >= start_s) & (at_s < start_s + random.uniform(shortest_s, longest_s))
        return on

    loads = {
        "Fridge": random.uniform(90, 130) * (at_s % random.uniform(3000, 4000) < 1200) * ("Fridge" in owns),
        "Kettle": random.uniform(2300, 2800) * pulses(6 * days, 120, 240) * ("Kettle" in owns),
    }
    mains_w = 150 + sum(loads.values()) + 700 * pulses(2 * days, 1800, 3600) + random.normal(0, 3, len(at_s))
    time = np.datetime64(start, "ns") + at_s.astype("m8[s]")
    watts = {name: it.astype(np.float32) for name, it in loads.items()}
    return Home(f"home-{seed}", time, STEP_S, mains_w.astype(np.float32), watts).on_grid(interval_s)


def with_mains(home, mains_w):
    """NaN makes a gap."""
    return Home(home.site, home.time, home.interval_s, mains_w.astype(np.float32), home.appliances_w)


def metering(home, *names):
    return replace(home, appliances_w={name: home.appliances_w[name] for name in names})


def rows_of(home, rows):
    parts = {name: watts[rows] for name, watts in home.appliances_w.items()}
    return Home(home.site, home.time[rows], home.interval_s, home.mains_w[rows], parts)


def write_csv(home, folder):
    path = folder / f"{home.site}.csv"
    pd.DataFrame({"time": home.time, "mains": home.mains_w, **home.appliances_w}).to_csv(path, index=False)
    return path
