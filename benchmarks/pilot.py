"""A simulated pilot, night by night through a Prefect server and Dask workers, checked against its truth.

`python -m benchmarks.pilot` runs 20 homes over 14 nights, and exits with 1 if a figure misses its limit.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq

import nilm_etl
import nilm_models
from benchmarks.harness import NILM, print_table, scratch
from nilm_etl.simulation import Pilot
from nilm_flows.alerts import EVENT
from tests.servers import PrefectServer, dask_cluster, wait_for

NAME = "pilot"
DASK_WORKERS = 2


@dataclass(frozen=True)
class Plan:
    """What happens before or during which night, counted from 0."""

    models: tuple[int, ...]  # a new one is promoted before each of these
    kill: int
    erasure: int
    weekly: int | None
    nights_kept: int  # before files are deleted


@dataclass(frozen=True)
class Check:
    what: str
    found: float
    limit: float

    @property
    def holds(self) -> bool:
        return self.found <= self.limit


class Operator:
    """Does what a utility's team would, and keeps what it sees."""

    def __init__(self, pilot: Pilot, server: PrefectServer, folder: Path) -> None:
        self.pilot, self.server, self.folder = pilot, server, folder
        self.source, self.lake, self.registry = (folder / name for name in ("deliveries", "lake", "models"))
        self.erased = pilot.sites[0]
        self.version: str | None = None
        self.seconds: list[dict[str, float]] = []  # of each night's steps, and of its whole flow
        self.headed: set[str] = set()  # the sites that a summary listed first
        self.deleted = 0
        self._worker = ExitStack()

    def run(self, plan: Plan) -> None:
        with dask_cluster(DASK_WORKERS) as scheduler, self._worker:
            self._deploy(scheduler)
            self._restart_worker()
            deliveries = []
            for night in range(self.pilot.nights):
                deliveries.append(self.pilot.deliver(self.source, night).folder)
                if night in plan.models:
                    self._promote_model(seed=night)
                if night == plan.erasure:
                    nilm_models.erase(self.lake, self.erased)
                if night == plan.kill:
                    self._kill_a_run()
                self._run_night()
                if night == plan.weekly:
                    self.server.finish(self.server.start("nilm-weekly", NAME))
                self._rotate(deliveries[: -plan.nights_kept])

    def _deploy(self, scheduler: str) -> None:
        settings = {"name": NAME, "source": "deliveries", "scheduler": scheduler, "retries": 0}
        settings["source_options.path_pattern"] = self.pilot.options.path_pattern
        (path := self.folder / "nilm.toml").write_text(
            "\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
        )
        subprocess.run(
            [NILM, "deploy", "--settings", path],
            env=os.environ | self.server.env,
            check=True,
            capture_output=True,
        )

    def _restart_worker(self) -> None:
        self._worker.close()
        self._worker.enter_context(self.server.worker(env={"PREFECT_WORKER_QUERY_SECONDS": "0.5"}))

    def _promote_model(self, seed: int) -> None:
        """The model learns from single appliances at sites that are none of the pilot's."""
        work = self.folder / f"training-{seed}"
        nilm_etl.simulate(work / "archive", sites=12, appliances=self.pilot.appliances, seed=seed)
        nilm_etl.ingest(work / "archive", work / "lake")
        nilm_models.train(work / "lake", work / "model", recipe="quick", seed=seed)
        earlier, self.version = self.version, nilm_models.promote(work / "model", self.registry).current
        assert self.version != earlier

    def _kill_a_run(self) -> None:
        """Kill the worker and its flow once the night's files are in the lake, and their energy is not."""
        ledger = set(os.listdir(self.lake / "ledger"))
        run = self.server.start("nilm-nightly", NAME)
        wait_for(lambda: set(os.listdir(self.lake / "ledger")) - ledger, seconds=600)
        self._restart_worker()
        assert self.server.state(run) == "RUNNING", "the kill came too late"

    def _run_night(self) -> None:
        run = self.server.finish(self.server.start("nilm-nightly", NAME))
        summary = json.loads(self.server.summary(f"nilm-nightly-{NAME}"))
        for row in takewhile(lambda row: row["step"] == "alerts", summary):
            self.headed.update(site for site in self.pilot.sites if site in row["result"])
        count = len({row["step"] for row in summary})
        steps = wait_for(lambda: self.server.step_seconds(run["id"], count), pause=0.2)
        self.seconds.append(steps | {"flow": run["total_run_time"]})

    def _rotate(self, folders: list[Path]) -> None:
        """Delete the files in these folders that the lake says it holds."""
        for path in map(Path, nilm_etl.deletable(self.source, self.lake, options=self.pilot.options)):
            if any(path.is_relative_to(folder) for folder in folders):
                path.unlink()
                self.deleted += 1


def _table(lake: Path, name: str, zone: str) -> pd.DataFrame:
    """As an analyst reads it. Energy is summed by local day."""
    files = f"'{lake}/{name}/**/*.parquet'"
    by_day = f"""SELECT site, timezone('{zone}', time)::DATE AS day, appliance, model_version,
        sum(energy_wh) AS energy_wh FROM {files} GROUP BY ALL"""
    return duckdb.sql(by_day if name == "energy" else f"FROM {files}").to_arrow_table().to_pandas()


def check_energy(operator: Operator) -> list[Check]:
    """Errors are shares of what was used: with solar, a day's net total may be nearly nothing."""
    pilot, faults = operator.pilot, operator.pilot.faults
    energy = _table(operator.lake, "energy", pilot.timezone)
    true, found = (
        table.pivot_table("energy_wh", ["site", "day"], "appliance", "sum", fill_value=0)
        for table in (pilot.energy.replace({"solar": "generation"}), energy)
    )
    true, found = true.align(found, fill_value=0)
    wrong = found - true
    unreported = faults[faults.reported_as.isna()]  # too brief for an alarm, but no healthy day
    spoiled = true.index.isin(list(zip(unreported.site, unreported.first_day, strict=True)))
    healthy = ~spoiled & ~true.index.isin(
        {*faults.site} - {*unreported.site} | {operator.erased}, level="site"
    )

    total = (wrong.sum(axis=1).abs() / true.clip(lower=0).sum(axis=1))[healthy]
    # Energy that is left as unknown is missing from its appliance, and so counts as an error.
    appliances = true.columns.difference(["always_on", "generation", "unknown"])
    by_appliance = (wrong[appliances].abs().sum(axis=1) / true[appliances].sum(axis=1))[healthy]
    floor = (wrong.always_on.abs() / true.always_on)[spoiled]
    stale = energy[energy.model_version != operator.version]
    return [
        Check(f"Error of the total, worst of {len(total)} healthy site-days (%)", 100 * total.max(), 0.5),
        Check("Error by appliance, worst healthy site-day (%)", 100 * by_appliance.max(), 3),
        Check("Healthy site-days with over 3% by appliance", int((by_appliance > 0.03).sum()), 0),
        *(Check("Error of always-on with 2 s of zero current (%)", 100 * it, 3) for it in floor),
        Check("Site-days not named by the newest model", stale.groupby(["site", "day"]).ngroups, 0),
    ]


def check_faults(operator: Operator) -> list[Check]:
    faults = operator.pilot.faults.dropna(subset="reported_as")
    health = _table(operator.lake, "health", operator.pilot.timezone).dropna(subset="problem")
    reported = {(row.site, row.day, code) for row in health.itertuples() for code in row.fault.split(",")}
    planted = {
        (fault.site, day.date(), fault.reported_as)
        for fault in faults.itertuples()
        for day in pd.date_range(fault.first_day, fault.last_day)
    }
    events = [
        event["payload"]
        for event in operator.server.events(EVENT)
        if event["payload"]["lake"] == str(operator.lake)
    ]
    told = [(event["site"], problem) for event in events for problem in event["problems"]]
    alerted = {site for site, _ in told}
    return [
        Check(f"Days of a fault missing from `health`, of {len(planted)}", len(planted - reported), 0),
        Check(f"Faulty sites with no event, of {len(faults)}", len({*faults.site} - alerted), 0),
        Check("Faulty sites that headed no summary", len({*faults.site} - operator.headed), 0),
        Check("Problems sent twice", len(told) - len(set(told)), 0),
        Check(
            "Healthy sites with a problem or an event", len((alerted | {*health.site}) - {*faults.site}), 0
        ),
    ]


def check_lake(operator: Operator) -> list[Check]:
    name, files = operator.erased, [path for path in operator.lake.rglob("*") if path.is_file()]

    def names_the_site(path: Path) -> bool:
        if path.suffix == ".parquet":  # compressed, so its bytes would not show the name
            cells = pq.read_table(path).flatten().columns
            if any(name in str(column.to_pylist()) for column in cells if "string" in str(column.type)):
                return True
        return name in str(path) or name.encode() in path.read_bytes()

    return [
        Check("Files of the lake that name the erased site", sum(map(names_the_site, files)), 0),
        Check(
            f"Faults that `verify` finds, with {operator.deleted} source files deleted",
            len(nilm_etl.verify(operator.lake).problems),
            0,
        ),
    ]


def check_time(operator: Operator) -> list[Check]:
    """Nothing may flatter the ratio: neither a wait for alerts, nor kernels compiled on the second night."""
    _, second, third, *_, last = (night["flow"] - night["alerts"] for night in operator.seconds)
    return [Check("The last night's time over the quicker of nights 2 and 3", last / min(second, third), 1.2)]


def run_pilot(pilot: Pilot, plan: Plan, server: PrefectServer, folder: Path) -> tuple[Operator, list[Check]]:
    operator = Operator(pilot, server, folder)
    operator.run(plan)
    return operator, [*check_energy(operator), *check_faults(operator), *check_lake(operator)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="recorded on each day")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the lake and the rest")
    arguments = parser.parse_args()
    pilot = Pilot(homes=20, nights=14, seconds=arguments.seconds, seed=arguments.seed)
    plan = Plan(models=(0, 8), kill=4, erasure=10, weekly=6, nights_kept=7)
    with scratch() as temporary:
        (folder := (arguments.keep or temporary).resolve()).mkdir(exist_ok=True)
        with PrefectServer(folder) as server:
            operator, checks = run_pilot(pilot, plan, server, folder)
    checks += check_time(operator)
    steps = ["ingest", "energy", "alerts", "score", "flow"]
    rows = [[night, *map(seconds.get, steps)] for night, seconds in enumerate(operator.seconds, start=1)]
    print_table("Seconds of each night", ["Night", *steps], rows)
    rows = [[check.what, check.found, check.limit, "yes" if check.holds else "NO"] for check in checks]
    print_table("A simulated pilot of 20 homes over 14 nights", ["Figure", "Found", "Limit", "Holds"], rows)
    sys.exit(not all(check.holds for check in checks))


if __name__ == "__main__":
    main()
