"""`make bench`: every benchmark in turn, each in a process of its own. Run nothing else meanwhile."""

import os
import platform
import subprocess
import sys

from benchmarks.harness import NILM, print_table, scratch, time_command


def start_up() -> None:
    commands = {"`nilm --help`": (NILM, "--help"), "Python alone": (sys.executable, "-c", "pass")}
    rows = [
        [name, min(time_command(*command).seconds for _ in range(5))] for name, command in commands.items()
    ]
    print_table("Start-up, best of five", ["Run", "Seconds"], rows)


def main() -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    start_up()
    with scratch() as folder:
        time_command(NILM, "simulate", folder / "archive")
        time_command(NILM, "ingest", folder / "archive", "--lake", folder / "lake")
        time_command(NILM, "train", "--lake", folder / "lake", "--model", folder / "model")
        model = ("--model", str(folder / "model"))
        for name, *arguments in (
            ("kernels",),
            ("ingest", "--more"),
            ("start_up",),
            ("memory",),
            ("cluster",),
            ("ledger",),
            ("train",),
            ("score", *model),
            ("mixtures",),
            ("disaggregate",),
            ("history", *model),
            ("readings",),
            ("patterns",),
            ("pattern_files",),
            ("health",),
            ("fleet",),
            ("upkeep", *model),
            ("readings_lake",),
            ("service", *model),
            ("served_history", *model),
            ("live", *model),
            ("live_agreement", *model),
            ("nightly",),
            ("pilot",),
        ):
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)


if __name__ == "__main__":
    main()
