"""What a night costs in a small lake and in a large one. Their past is generated, with empty parts."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.harness import NILM, print_table, scratch, time_command
from benchmarks.ingest import RATE, Archives
from nilm_etl import ingest
from nilm_etl.batch.identity import digest
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import entries, ledger, parts
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS
from nilm_etl.simulation import captures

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


def main() -> None:
    rows = []
    with scratch() as folder:
        archives = Archives(folder, "flac", list(captures(sites=1, takes=1, seconds=0.25, sample_rate=RATE)))
        first_night, night = archives.of(1), archives.of(NIGHT)
        for dated in (False, True):
            if dated:
                add_start_times(night / "manifest.csv")
            seconds = []
            for count in (10_000, 1_000_000):
                generate(folder / "past", first_night, count, dated)
                timings = []
                for _ in range(REPEATS):
                    shutil.copytree(
                        folder / "past",
                        folder / "lake",
                        copy_function=lambda old, new: Path(new).hardlink_to(old),
                    )
                    timings.append(time_command(NILM, "ingest", night, "--lake", folder / "lake"))
                    shutil.rmtree(folder / "lake")
                shutil.rmtree(folder / "past")
                seconds.append(min(timing.seconds for timing in timings))
                peak_mb = max(timing.peak_mb for timing in timings)
                rows.append(
                    [f"{count:,}", "yes" if dated else "no", seconds[-1], seconds[-1] / seconds[0], peak_mb]
                )
    header = ["Recordings in the lake", "Start times", "Seconds", "Ratio", "Client MB"]
    print_table(f"Adding {NIGHT:,} recordings of 0.25 s, best of {REPEATS}", header, rows)


if __name__ == "__main__":
    main()
