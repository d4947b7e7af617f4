"""What a small ingest costs before any work: `python -m benchmarks.start_up`. Data is simulated."""

import argparse
from pathlib import Path

from benchmarks.harness import NILM, add_inputs_option, print_table, scratch, time_command
from benchmarks.ingest import SECONDS
from benchmarks.memory import kept_archive

FILES, REPEATS = 500, 3


def ingest_seconds(archive: Path) -> float:
    with scratch() as lakes:
        runs = (time_command(NILM, "ingest", archive, "--lake", lakes / str(it)) for it in range(REPEATS))
        return min(timing.seconds for timing in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_inputs_option(parser)
    inputs, rows = parser.parse_args().inputs, []
    with scratch() as folder:
        for suffix in ("flac", "npy"):
            few, once, twice = (
                ingest_seconds(kept_archive(inputs or folder, suffix, SECONDS, count))
                for count in (10, FILES, 2 * FILES)
            )
            rows.append([suffix, few, once, twice, once - (twice - once)])
    header = [
        "Format",
        "10 files",
        f"{FILES} files",
        f"{2 * FILES:,} files",
        f"Start-up: {FILES} less the next {FILES}",
    ]
    print_table(f"`nilm ingest` of files of {SECONDS} s, in seconds, best of {REPEATS}", header, rows)


if __name__ == "__main__":
    main()
