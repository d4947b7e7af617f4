"""Meters' readings in a lake: a month's first run, one more night, and memory as the fleet grows.

python -m benchmarks.readings_lake [--model MODEL] [--homes N ...]
"""

import argparse
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.harness import NILM, print_table, scratch, time_command
from nilm_etl.homes import read_homes
from nilm_etl.simulation import simulate_homes
from nilm_models import train_readings

START, DAYS = datetime(2024, 3, 1, tzinfo=UTC), 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="By default a small one is trained.")
    parser.add_argument("--homes", type=int, nargs="+", default=[20, 100])
    given, rows = parser.parse_args(), []
    with scratch() as work:
        simulate_homes(work / "month", sites=1, seconds=DAYS * 86_400, start_time=START)
        simulate_homes(work / "night", sites=1, seconds=86_400, start_time=START + timedelta(DAYS))
        model = (
            given.model
            or train_readings(read_homes(work / "month"), work / "model", intervals=["1min"], steps=120).model
        )
        for count in given.homes:
            row, lake = [count], work / f"lake-{count}"
            for delivery in ("month", "night"):
                (files := work / f"{delivery}-{count}").mkdir()
                for number in range(count):
                    shutil.copyfile(work / delivery / "site-100.csv", files / f"home-{number}.csv")
                timing = time_command(
                    NILM, "readings", "disaggregate", files, "--model", model, "--lake", lake
                )
                row += [timing.seconds, timing.peak_mb]
            rows.append(
                [*row, sum(path.stat().st_size for path in lake.rglob("*.parquet")) / count / DAYS / 1000]
            )
    header = ["Homes", "A month, s", "Peak MB", "One more night, s", "Peak MB", "kB a home-day"]
    print_table("`nilm readings disaggregate --lake`, simulated homes with a reading a minute", header, rows)


if __name__ == "__main__":
    main()
