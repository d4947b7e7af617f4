"""`nilm status` and `nilm report` on made-up years of energy: `python -m benchmarks.fleet`."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.harness import NILM, print_table, scratch, time_command
from tests.models.fleet.made_up import energy_rows, health_rows, lake_of, store

TARIFF = "price,from,to,days\n0.25\n0.40,16:00,19:00,Mon-Fri\n0.08,23:30,05:30\n"
# About four rows a minute.
WATTS = {"always_on": (90, 1), "unknown": (200, 1), "Fridge": (120, 0.4)} | {
    f"Appliance {number}": (600, 0.1) for number in range(16)
}


def make_lake(folder: Path, homes: int, days: int) -> None:
    times = pd.date_range("2024-01-01", periods=1440 * days, freq="min", tz="UTC")
    sites = [f"home-{number:04d}" for number in range(homes)]
    folder.mkdir()
    storage = lake_of(folder, dict.fromkeys(sites, times[-1]))
    energy = energy_rows("", times, WATTS)
    health = health_rows("", "Europe/London", energy, times[-1].date())
    for site in sites:
        store(storage, site, energy.assign(site=site), health.assign(site=site))
    (folder / "tariff.csv").write_text(TARIFF)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--homes", type=int, nargs="+", default=[5, 50])
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="a folder in which the lakes are kept for the next run")
    arguments, rows = parser.parse_args(), []
    with scratch() as temporary:
        for homes in arguments.homes:
            folder = (arguments.keep or temporary) / f"{homes}-{arguments.days}"
            if not folder.exists():
                make_lake(folder, homes, arguments.days)
            lake, out = ("--lake", folder / "lake"), temporary / f"pages-{homes}"
            status = time_command(NILM, "status", *lake)
            report = time_command(NILM, "report", *lake, "--out", out, "--tariff", folder / "tariff.csv")
            page_kb = max(path.stat().st_size for path in out.glob("site-*")) / 1000
            rows.append([homes, status.seconds, report.seconds, report.peak_mb, page_kb])
    headings = ["Homes", "Status, s", "Report, s", "Report's peak MB", "A site's page, kB"]
    print_table(f"A fleet with {arguments.days} days of history", headings, rows)


if __name__ == "__main__":
    main()
