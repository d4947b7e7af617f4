"""What a night costs in a small lake and in a large one. Their past is generated, with empty parts."""

import argparse
import os
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.harness import NILM, Timing, add_inputs_option, made_once, print_table, scratch, time_command
from benchmarks.memory import kept_archive
from nilm_etl import ingest
from nilm_etl.batch.identity import digest
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import entries, ledger, parts
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS

NIGHT = 1000  # recordings
REPEATS = 3


def generate(lake: Path, first_night: Path, count: int, dated: bool) -> None:
    """A part of recordings and one of features for each earlier night, as if `nilm compact` had never run."""
    ingest(first_night, lake)
    storage = Storage.at(lake)
    state = ledger.read_ledger(storage)
    sample, features = next(entries.read_entries(storage, state.of(RECORDINGS))), state.of(FEATURES)[0]
    for night in range(count // NIGHT):
        start = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night) if dated else None
        rows = features._replace(name=parts.unique_name(f"000001-{night:04d}-00000000"), rows=10 * NIGHT)
        storage.put(rows.published, b"")
        storage.put(f"{rows.arrays}/zarr.json", b"")
        names = [f"home-{number % 50}/{night}-{number}.flac" for number in range(NIGHT)]
        past = [
            sample._replace(
                **dict.fromkeys(("origin", "file"), f"{sample.source}/{name}"),
                **dict.fromkeys(("recording_key", "content", "fingerprint", "head"), digest(name)),
                recording=name,
                site=name.partition("/")[0],
                start_time=start,
                parts=((rows.name, 10),),
            )
            for name in names
        ]
        part = parts.stage(storage, parts.unique_name(rows.name[:-7]), RECORDINGS, entries.as_table(past))
        storage.move(part.staged, part.published)
        state.parts |= {rows.name: rows, part.name: part}
    ledger.commit(storage, state, state.version + 1)


def add_start_times(manifest: Path) -> None:
    header, *rows = manifest.read_text().splitlines()
    dated = [f"{row},{1_709_251_200 + number}" for number, row in enumerate(rows)]
    manifest.write_text("\n".join([f"{header},start_time", *dated]))


def dated_night(inputs: Path) -> Path:
    def make() -> None:
        add_start_times(kept_archive(inputs / "dated", "flac", 0.25, NIGHT) / "manifest.csv")

    return kept_archive(made_once(inputs / "dated", make), "flac", 0.25, NIGHT)


def time_night(night: Path, past: Path) -> Timing:
    lake = past.with_name("lake")
    shutil.rmtree(lake, ignore_errors=True)
    shutil.copytree(past, lake, copy_function=os.link)
    return time_command(NILM, "ingest", night, "--lake", lake)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_inputs_option(parser)
    rows = []
    with scratch() as folder:
        inputs = parser.parse_args().inputs or folder
        first_night, undated = (kept_archive(inputs, "flac", 0.25, count) for count in (1, NIGHT))
        for dated, night in (("no", undated), ("yes", dated_night(inputs))):
            seconds = []
            for count in (10_000, 1_000_000):
                past = inputs / f"past-of-{count}-dated-{dated}"
                made_once(past, partial(generate, past, first_night, count, dated == "yes"))
                timings = [time_night(night, past) for _ in range(REPEATS)]
                seconds.append(min(timing.seconds for timing in timings))
                peak_mb = max(timing.peak_mb for timing in timings)
                rows.append([f"{count:,}", dated, seconds[-1], seconds[-1] / seconds[0], peak_mb])
    header = ["Recordings in the lake", "Start times", "Seconds", "Ratio", "Client MB"]
    print_table(f"Adding {NIGHT:,} recordings of 0.25 s, best of {REPEATS}", header, rows)


if __name__ == "__main__":
    main()
