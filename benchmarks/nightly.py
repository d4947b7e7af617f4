"""One night of a simulated fleet through the nightly flow, and through the commands that do the same work."""

import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import nilm_etl
import nilm_models
from benchmarks.harness import NILM, print_table, scratch, time_command
from nilm_etl.simulation import Pilot
from tests.servers import PrefectServer, wait_for

NIGHTS = {"4 homes, 4 minutes of mains": (4, 60), "20 homes, 200 minutes": (20, 600)}


def prepare(pilot: Pilot, folder: Path, registry: Path) -> None:
    """Two equal lakes that have had their first night, and the second night's files."""
    pilot.deliver(folder / "deliveries", 0)
    nilm_etl.ingest(folder / "deliveries", folder / "lake", options=pilot.options)
    nilm_models.disaggregate_lake(folder / "lake", registry)
    shutil.copytree(folder / "lake", folder / "lake-by-hand")
    pilot.deliver(folder / "deliveries", 1)
    settings = {"source": "deliveries", "registry": str(registry), "retries": 0}
    settings["source_options.path_pattern"] = pilot.options.path_pattern
    (folder / "nilm.toml").write_text(
        "\n".join(f"{name} = {json.dumps(it)}" for name, it in settings.items())
    )


def by_commands(pilot: Pilot, folder: Path, registry: Path) -> None:
    lake, model = ("--lake", folder / "lake-by-hand"), ("--model", registry)
    time_command(NILM, "ingest", folder / "deliveries", *lake, "--path-pattern", pilot.options.path_pattern)
    time_command(NILM, "disaggregate", *lake, *model)
    time_command(NILM, "score", *lake, *model, "--out", folder / "scores-by-hand.parquet")


def seconds_of(work: Callable[[], object], parent: psutil.Process) -> list[float]:
    """By the clock, and the CPU time of the parent's children."""

    def read() -> list[float]:
        times = parent.cpu_times()
        return [time.perf_counter(), times.children_user + times.children_system]

    before = read()
    work()
    return [after - earlier for after, earlier in zip(read(), before, strict=True)]


def compare(pilot: Pilot, folder: Path, registry: Path, server: PrefectServer) -> list[float]:
    prepare(pilot, folder, registry)
    time_command(
        "env", *map("=".join, server.env.items()), NILM, "deploy", "--settings", folder / "nilm.toml"
    )
    with server.worker(env={"PREFECT_WORKER_QUERY_SECONDS": "0.5"}) as process:
        worker = psutil.Process(process.pid)
        commands = seconds_of(lambda: by_commands(pilot, folder, registry), psutil.Process())
        run = server.start("nilm-nightly")
        wait_for(lambda: server.state(run) != "SCHEDULED", pause=0.05)  # a worker's polling is no work

        def flow() -> None:
            server.finish(run)
            wait_for(lambda: not worker.children(), pause=0.05)

        whole = seconds_of(flow, worker)
    steps = wait_for(lambda: server.step_seconds(run, count=4), pause=0.2)
    return [*commands, *whole, whole[0] - sum(steps.values()), steps["alerts"]]


def main() -> None:
    os.environ.pop("PREFECT_API_URL", None)
    with scratch() as folder, PrefectServer(folder) as server:
        nilm_etl.simulate(folder / "archive", sites=6, appliances=Pilot.appliances, seconds=0.5)
        nilm_etl.ingest(folder / "archive", folder / "lake")
        nilm_models.retrain(folder / "lake", registry := folder / "models", recipe="quick")
        rows = [
            [name, *compare(Pilot(homes, nights=2, seconds=seconds), folder / str(homes), registry, server)]
            for name, (homes, seconds) in NIGHTS.items()
        ]
    header = ["Commands, s", "CPU s", "Flow, s", "CPU s", "Of it outside the steps, s", "Awaiting alerts, s"]
    print_table("A night through the commands and through the flow", ["Night", *header], rows)


if __name__ == "__main__":
    main()
