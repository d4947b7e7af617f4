"""A home's history in the lake: a day from files to energy, a night's run, and renaming a year.

python -m benchmarks.history [day] [year] --model MODEL [--sample-rate HZ] [--inputs FOLDER]
"""

import argparse
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import NILM, add_inputs_option, made_once, print_table, scratch, time_command
from benchmarks.ingest import time_peer
from nilm_etl.batch.blocks import Measured, Share, analyse_share
from nilm_etl.batch.polarity import Polarity
from nilm_etl.lake import ingest
from nilm_etl.mains.rows import decode, encode
from nilm_etl.simulation import simulate_mains
from nilm_etl.sources import list_recordings
from nilm_models import disaggregate_lake

START = datetime(2024, 1, 1, tzinfo=UTC)
DAYS = 365


def timed(function: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds of this process."""
    started = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - started[0], time.process_time() - started[1]


def simulated_day(inputs: Path, sample_rate: int) -> Path:
    """A usual day in hour-long FLAC files."""
    day = inputs / f"day-{sample_rate}"
    return made_once(
        day, lambda: simulate_mains(day, seconds=86_400, sample_rate=sample_rate, start_time=START, seed=11)
    )


def size_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern))


def measure_day(day: Path, work: Path, model: str) -> None:
    """From files to energy through the commands. Of three tries the best counts, so kernels are cached."""
    lake, tries = work / "lake", []
    for _ in range(3):
        shutil.rmtree(lake, ignore_errors=True)
        tries.append(
            [
                time_peer(day, "stream").seconds,
                time_command(NILM, "ingest", day, "--lake", lake, "--workers", 2).seconds,
                time_command(NILM, "disaggregate", "--lake", lake, "--model", model).seconds,
            ]
        )
    decoding, ingesting, naming = np.min(tries, axis=0).tolist()
    runs = {
        "Decoding alone, by soundfile": decoding,
        "`nilm ingest`": ingesting,
        "`nilm disaggregate --lake`": naming,
        "Both commands (1.3 or less)": ingesting + naming,
    }
    title = f"A simulated day in 24 FLAC files ({day.name}), on two cores"
    print_table(title, ["Run", "Seconds", "Ratio"], [[name, it, it / decoding] for name, it in runs.items()])
    flac, measured = size_of(day, "*.flac"), size_of(lake / "measurements", "*.parquet")
    rows = [[flac / 1e6, measured / 1e6, 100 * measured / flac, size_of(lake, "*") / 1e6]]
    print_table(title, ["FLAC, MB", "Measurements, MB", "Per cent (1 or less)", "The whole lake, MB"], rows)


def ingest_days(day: Path, lake: Path, days: range) -> None:
    """Ingest the one day as each of `days`. Its files are measured once, as a year's would take hours."""
    recordings = sorted(list_recordings(day), key=lambda recording: recording.id)
    hours = [list(analyse_share(Share(one), 1, Polarity(), measure=True)) for one in recordings]
    random, source = np.random.default_rng(days.start), lake.with_name(f"source-{days.start}")

    def replay(share: Share, *_: object, **__: object) -> Iterator[object]:
        number = int(Path(share.recording.id).stem)
        (opened, block, *_, measured), start = hours[number % 24], START + timedelta(hours=number)
        [row] = decode(measured.rows)
        row.start_s, row.stop_s = start.timestamp(), start.timestamp() + 3600
        # No two waves and no two hours may be the same, or naming and reading would be too easy.
        row.steps["change_units"][:, 1] *= random.normal(1, 0.002, len(row.steps))
        row.power_w = row.power_w + (random.integers(-8, 9, 3600) / 64).astype(np.float32)
        yield from (
            opened._replace(start_time=start),
            block._replace(start_time=start),
            Measured(encode([row])),
        )

    source.mkdir()
    lines = ["path,site,kind,start_time"]
    for number in range(24 * days.start, 24 * days.stop):
        (source / f"{number}.flac").write_text(str(number))
        lines.append(f"{number}.flac,home,mains,{(START + timedelta(hours=number)).isoformat()}")
    (source / "manifest.csv").write_text("\n".join(lines))
    with (
        patch("nilm_etl.lake.ingestion.extraction.analyse_share", replay),
        patch("nilm_etl.batch.plan.is_brief", return_value=True),
    ):
        ingest(source, lake)
    shutil.rmtree(source)


def measure_year(day: Path, work: Path, model: str) -> None:
    lake, rows = work / "year", []

    def run(name: str | None, model: str | None) -> None:
        summaries = []
        seconds = timed(lambda: summaries.append(disaggregate_lake(lake, model)))
        rows.extend([[name, summaries[0].days, summaries[0].events, *seconds]] if name else [])

    for name, days in ((None, range(2)), ("Night 3", range(2, 3)), (None, range(3, DAYS - 1))):
        ingest_days(day, lake, days)
        run(name, model)
    ingest_days(day, lake, range(DAYS - 1, DAYS))
    run(f"Night {DAYS}", model)
    run("Nothing new", model)
    run("The year with numbered loads", None)
    run("The year with another model (10 s or less)", model)
    print_table(
        "One home's energy in the lake, in one process",
        ["Run", "Days", "Events", "Seconds", "CPU seconds"],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="day or year. Default: both.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--sample-rate", type=int, default=16_000, help="Of the day that is ingested.")
    add_inputs_option(parser)
    arguments = parser.parse_args()
    with scratch() as work:
        inputs, parts = arguments.inputs or work, arguments.parts or ["day", "year"]
        if "day" in parts:
            measure_day(simulated_day(inputs, arguments.sample_rate), work, arguments.model)
        if "year" in parts:
            measure_year(simulated_day(inputs, 2000), work, arguments.model)


if __name__ == "__main__":
    main()
