"""The commands that keep a lake, on a small simulated pilot and one ten times as large.

    python -m benchmarks.upkeep --model MODEL [--keep FOLDER]

Their limits are Python's start with PyArrow and, for those that read every file, a plain copy of the lake.
"""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.harness import NILM, print_table, scratch, time_command
from nilm_etl import ingest
from nilm_etl.simulation import Pilot
from nilm_models import disaggregate_lake

NIGHTS = 5


def make_lake(folder: Path, pilot: Pilot, model: Path) -> None:
    for night in range(pilot.nights):
        pilot.deliver(folder / "deliveries", night)
        ingest(folder / "deliveries", folder / "lake", options=pilot.options)
    disaggregate_lake(folder / "lake", model)


def time_commands(folder: Path, work: Path, pilot: Pilot, model: Path) -> dict[str, float]:
    lake, (first, second, third, *_) = ("--lake", work / "lake"), pilot.sites
    pattern = ("--path-pattern", pilot.options.path_pattern)
    commands = {
        "Python's start with PyArrow": (sys.executable, "-c", "import pyarrow.parquet"),
        "A plain copy of the lake": ("cp", "-a", folder / "lake", work / "lake"),
        "`verify`": (NILM, "verify", *lake),
        "`deletable`": (NILM, "deletable", folder / "deliveries", *lake, *pattern),
        "`backup`": (NILM, "backup", *lake, "--to", work / "copy"),
        "`backup`, with nothing new": (NILM, "backup", *lake, "--to", work / "copy"),
        "`questions`": (NILM, "questions", *lake, "--model", model, "--out", work / "questions.csv"),
        "`compact`": (NILM, "compact", *lake),
        "`correct`": (NILM, "correct", *lake, "--site", first, "--scale", 2),
        "`rename`": (NILM, "rename", *lake, "--site", second, "--to", "renamed"),
        "`erase`": (NILM, "erase", *lake, "--site", third, "--yes"),
    }
    return {name: time_command(*command).seconds for name, command in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--homes", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--keep", type=Path, help="a folder in which the lakes are kept for the next run")
    arguments, columns = parser.parse_args(), []
    with scratch() as temporary:
        for homes in arguments.homes:
            folder = (arguments.keep or temporary) / f"pilot-{homes}"
            pilot = Pilot(homes, NIGHTS, seconds=60, sample_rate=2000)
            if not folder.exists():
                make_lake(folder, pilot, arguments.model)
            (work := temporary / "work").mkdir()
            columns.append(time_commands(folder, work, pilot, arguments.model))
            shutil.rmtree(work)
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    headings = [f"{homes} homes, s" for homes in arguments.homes]
    print_table(f"Keeping a lake of {NIGHTS} nights", ["Command", *headings], rows)


if __name__ == "__main__":
    main()
