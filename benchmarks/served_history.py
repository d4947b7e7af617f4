"""History over HTTP, from a lake of 1,000 homes and a year: `python -m benchmarks.served_history`.

The lake knows each home from a second of its mains, so its ledger is smaller than a real year's. Only
`/sites` reads that. One home's made-up tables are written, and the others' files are hard links to them:
the folders are a real fleet's, and the bytes come from the system's cache.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
import pyarrow as pa

from benchmarks.fleet import WATTS
from benchmarks.harness import NILM, print_table, scratch
from benchmarks.http_load import get, milliseconds, post, running, send, succeeded, trained_model
from nilm_etl.lake import site_tables
from nilm_models.disaggregation.tables import LAKE_COLUMNS
from nilm_serving import add_keys
from tests.models.fleet.made_up import energy_rows, health_rows, lake_of, store

_MINUTES_BETWEEN_EVENTS = 3


def linked_lake(folder: Path, homes: int, days: int) -> None:
    """Makes `folder/lake`."""
    times = pd.date_range("2024-01-01", periods=1440 * days, freq="min", tz="UTC")
    first, *others = sites = [f"home-{number:04d}" for number in range(homes)]
    storage, energy = lake_of(folder, dict.fromkeys(sites, times[-1])), energy_rows(first, times, WATTS)
    store(storage, first, energy, health_rows(first, "Europe/London", energy, times[-1].date()))
    event = {"site": first, "switch": "on", "delta_power_w": 600.0, "predicted": "Fridge", "unknown": False}
    events = [event | {"time": time} for time in times[::_MINUTES_BETWEEN_EVENTS]]
    site_tables.replace_span(
        storage, "events", first, pa.Table.from_pylist(events, pa.schema(LAKE_COLUMNS["events"]))
    )
    for table in ("energy", "events", "health"):
        names = site_tables.month_files(storage, table, first)
        for site in others:
            (own := Path(storage.path(table), site_tables.site_key(site))).mkdir()
            for name in names:
                os.link(storage.path(name), own / Path(name).name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Default: train the quick recipe on simulated data.")
    parser.add_argument("--homes", type=int, default=1000)
    parser.add_argument(
        "--count", type=int, default=100, help="Requests of each kind, each for another home."
    )
    arguments = parser.parse_args()
    with scratch() as folder, (folder / "log").open("wb") as log:
        linked_lake(folder, arguments.homes, 366)
        keys = add_keys(folder / "lake", each=True)
        model = arguments.model or trained_model(folder, "--recipe", "quick")
        command = (NILM, "serve", "--model", model, "--lake", folder / "lake")

        def of_each_home(query: str) -> list[bytes]:
            return [get(f"/sites/{it.sites[0]}/{query}", str(it.key)) for it in keys]

        with running(*command, log=log, env={"NILM_API_KEY": "own"}) as server:
            kettle = httpx.get(f"{server.url}/examples/kettle", headers={"X-API-Key": "own"}, trust_env=False)
            identify, year = (
                [post("/identify", kettle.content, key="own")],
                of_each_home("energy?interval=month"),
            )
            month = "start=2024-10-01&end=2024-11-01"  # of London's clock, so it lies in two files
            kinds = {
                "A month by the day": of_each_home(f"energy?{month}"),
                "A day by 15 minutes": of_each_home("energy?start=2024-10-27&end=2024-10-28&interval=15min"),
                "A year by the month": year,
                "A day's events": of_each_home("events?start=2024-10-27&end=2024-10-28"),
                "A month's health": of_each_home(f"health?{month}"),
                "All sites": [get("/sites", "own")],
                "/identify": identify,
            }
            loads = {
                name: succeeded(send(server, requests, count=arguments.count, seconds=5))
                for name, requests in kinds.items()
            }
            with ThreadPoolExecutor(1) as pool:
                reading = pool.submit(send, server, year, count=10**6, connections=4, seconds=3)
                loads["/identify, while years are read"] = succeeded(
                    send(server, identify, count=10**6, seconds=3)
                )
                succeeded(reading.result())
    print_table(
        f"History of {arguments.homes:,} homes and a year, one worker, each home with its own key",
        ["Request", "Median ms", "p99 ms", "Server's CPU ms"],
        [
            [
                name,
                milliseconds(load, 50),
                milliseconds(load, 99),
                1000 * load.server_cpu_s / len(load.latencies_s),
            ]
            for name, load in loads.items()
        ],
    )


if __name__ == "__main__":
    main()
