"""Deliveries and mishaps in any order, against a plain dictionary of what the lake should hold.

`LAKE_TEST_STEPS=10000 pytest tests/etl/lake/test_state_machine.py -s --timeout 0` is the long form.
"""

import csv
import io
import os
import shutil
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from nilm_etl import InputError, backup, compact, deletable, ingest, open_lake, rename, restore, verify
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import entries, ledger
from nilm_etl.lake.store.parts import read_rows
from nilm_models import erase
from tests.etl.lake.mishaps import Killed, flipped, full_disk, killed, snapshot

STEPS = int(os.environ.get("LAKE_TEST_STEPS", 0))
SEED = int(os.environ.get("LAKE_TEST_SEED", 0))
RATE, CYCLES = 2000, 2
STARTS = [None, "2024-01-31T23:00:00Z", "2024-02-01T01:00:00Z"]

PICK = st.integers(0, 2**16)
MISHAP = st.one_of(st.none(), st.tuples(st.sampled_from([killed, full_disk]), st.integers(0, 40)))
DELIVERY = st.tuples(
    st.sampled_from("abc"),
    st.integers(0, 2),
    st.sampled_from(STARTS),
    st.sampled_from(["appliance", "mains"]),
)


class File(NamedTuple):
    """`amps` is unlike any other recording's, so it tells whose rows are whose."""

    amps: int
    path: str
    site: str | None
    start: str | None
    kind: str


def samples(amps, seconds):
    angle = 2 * np.pi * 50.02 * np.arange(round(seconds * RATE)) / RATE + amps
    noise = np.random.default_rng(amps).normal(0, 0.002, 2 * RATE)[: angle.size]
    return np.column_stack([325 * np.sin(angle), np.sqrt(2) * amps * (np.sin(angle - 0.3) + noise)])


def amps_in(tables):
    return Counter((round(row["i_rms"]), row["site"]) for table in tables for row in table.to_pylist())


class Deliveries(RuleBasedStateMachine):
    def __init__(self, folder, lakes, steps):
        super().__init__()
        self.source, self.steps, self.numbers = folder, steps, count(1)
        self.lake, self.copy = Storage.at(f"{lakes}/lake"), Storage.at(f"{lakes}/copy")
        self.files: dict[str, File] = {}  # in the source, by path
        self.spoilt: set[str] = set()
        self.stored: dict[int, File] = {}  # the model of the lake, by amps
        self.held: dict[int, File] = {}
        self.sites = [None, "home-ash", "home-elm"]
        self.renamed: dict[str, str | None] = {}

    def teardown(self):
        shutil.rmtree(self.source, ignore_errors=True)
        for storage in (self.lake, self.copy):
            storage.remove_folder("")

    def write(self, file, seconds=0.4):
        (self.source / file.path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(self.source / file.path, samples(file.amps, seconds), RATE, "FLOAT")
        self.files[file.path] = file

    def arrive(self, file):
        """The rule for corrections, in its plainest form."""
        self.write(file)
        self.spoilt.discard(file.path)
        file = file._replace(site=self.renamed.get(file.site, file.site))
        if self.files[file.path].site and not file.site:
            return  # erased
        for old in list(self.stored.values()):
            same_name = old.path.partition("/")[2] == file.path.partition("/")[2]
            elsewhere = same_name and file.site and file.start and old.kind == file.kind
            if (old.site, old.start) == (file.site, file.start) and (old.path == file.path or elsewhere):
                self.held[old.amps] = self.stored.pop(old.amps)
        self.stored[file.amps] = file

    def ingest(self):
        with open(self.source / "manifest.csv", "w", newline="") as manifest:
            csv.writer(manifest).writerows(
                [["path", "site", "start_time", "kind", "voltage_scale", "current_scale"]]
                + [[*file[1:], 1, 1] for file in self.files.values()]
            )
        return ingest(self.source, self.lake.url, cycles=CYCLES)

    def run(self, command, mishap):
        """Whatever stops it, no row shows twice or is lost meanwhile, and running it again finishes it."""
        before = self.committed() if self.lake.exists("lake.json") else Counter()
        with (
            mishap[0](mishap[1]) if mishap else nullcontext(),
            suppress(*(Killed, OSError) if mishap else ()),
        ):
            return command()
        self.steps["stopped"] += 1
        assert set(self.visible().values()) <= {CYCLES}
        if self.lake.exists("lake.json"):
            assert {amps for amps, _ in self.committed()} >= {amps for amps, _ in before} & self.stored.keys()
        return command()

    def visible(self, storage=None):
        storage = storage or self.lake
        files = [name for name in storage.files("features") if name.endswith(".parquet")]
        return amps_in(pq.ParquetFile(io.BytesIO(storage.read(it))).read(["i_rms", "site"]) for it in files)

    def committed(self, held=False):
        parts = ledger.read_ledger(self.lake).of("features", held=held)
        return amps_in(read_rows(self.lake, part, ["i_rms", "site"]) for part in parts)

    def pick(self, choices, number):
        return sorted(choices)[number % len(choices)]

    def sound_files(self):
        """Those in the source whose rows are the lake's."""
        return [
            path
            for path, file in self.files.items()
            if path not in self.spoilt and file.amps in self.stored and self.stored[file.amps].path == path
        ]

    def repair(self, mishap=None):
        if mishap:
            with mishap[0](mishap[1]), suppress(Killed, OSError):
                verify(self.lake.url, repair=True)
        result = verify(self.lake.url, repair=True)
        assert result.problems == []
        return result

    @initialize(mishap=MISHAP)
    def first_delivery(self, mishap):
        self.arrive(File(next(self.numbers), "night0/kept.wav", None, None, "appliance"))
        self.run(self.ingest, mishap)

    @rule(deliveries=st.lists(DELIVERY, min_size=1, max_size=3, unique_by=lambda it: it[0]), mishap=MISHAP)
    def deliver(self, deliveries, mishap):
        """New names, a reused memory card, and corrections in place."""
        seen, stored = self.lake.files("features"), set(self.stored)
        for name, site, start, kind in deliveries:
            self.arrive(File(next(self.numbers), f"night0/{name}.wav", self.sites[site], start, kind))
        self.run(self.ingest, mishap)
        assert not stored <= self.stored.keys() or seen <= self.lake.files("features")

    @precondition(lambda self: any(file.site and file.start for file in self.stored.values()))
    @rule(number=PICK, mishap=MISHAP)
    def correct_in_a_later_folder(self, number, mishap):
        old = self.stored[self.pick([it.amps for it in self.stored.values() if it.site and it.start], number)]
        amps = next(self.numbers)
        self.arrive(old._replace(amps=amps, path=f"night{amps}/{old.path.partition('/')[2]}"))
        self.run(self.ingest, mishap)

    @precondition(lambda self: len(self.sound_files()) > 1)
    @rule(number=PICK, mishap=MISHAP)
    def move_a_file(self, number, mishap):
        file = self.files.pop(self.pick({*self.sound_files()} - {"night0/kept.wav"}, number))
        path = f"night{next(self.numbers)}/{file.path.partition('/')[2]}"
        os.renames(self.source / file.path, self.source / path)
        self.files[path], self.stored[file.amps] = (
            it._replace(path=path) for it in (file, self.stored[file.amps])
        )
        self.run(self.ingest, mishap)

    @precondition(lambda self: len(self.sound_files()) > 1)
    @rule(number=PICK, emptied=st.booleans(), mishap=MISHAP)
    def spoil_a_file(self, number, emptied, mishap):
        path = self.pick({*self.sound_files()} - {"night0/kept.wav"}, number)
        os.truncate(self.source / path, 0 if emptied else os.path.getsize(self.source / path) // 2)
        self.spoilt.add(path)
        self.run(self.ingest, mishap)
        assert path in set(open_lake(self.lake.url).rejected()["recording"])

    @rule(everything=st.booleans())
    def rotate(self, everything):
        """Users delete what they are told they may; some delete it all."""
        self.ingest()
        safe = {os.path.relpath(path, self.source) for path in deletable(self.source, self.lake.url)}
        assert safe >= set(self.sound_files()) and not safe & self.spoilt
        for path in (self.files.keys() if everything else safe) - {"night0/kept.wav"}:
            (self.source / path).unlink()
            del self.files[path]
            self.spoilt.discard(path)
        self.ingest()

    @rule(
        folder=st.sampled_from(["features", "arrays", "ledger", "recordings.parquet"]), repair=st.booleans()
    )
    def lose_a_folder_for_a_while(self, folder, repair):
        self.lake.move_folder(folder, "elsewhere")
        before = snapshot(self.lake)
        with pytest.raises(InputError, match="missing"):
            self.ingest()
        assert snapshot(self.lake) == before
        if repair and folder in ("features", "arrays"):
            assert self.repair().cycles == 0
        self.lake.move_folder("elsewhere", folder)
        if repair:
            self.repair()

    @rule(emptied=st.booleans(), mishap=MISHAP)
    def lose_the_ledger(self, emptied, mishap):
        newest = max(self.lake.files("ledger"))
        self.lake.write(newest, b"") if emptied else self.lake.remove(newest)
        with pytest.raises(InputError, match="verify --repair"):
            self.ingest()
        self.repair(mishap)

    @rule(number=PICK, mishap=MISHAP)
    def damage_an_image(self, number, mishap):
        name = self.pick(open_lake(self.lake.url).parts, number).arrays + "/images/c.0.0.0"
        self.lake.write(name, flipped(self.lake.read(name)))
        assert not verify(self.lake.url)
        assert self.repair(mishap).incomplete == 0

    @rule(number=PICK, waves=st.booleans(), place=st.floats(0, 1), mishap=MISHAP)
    def damage_a_part_and_copy_it_back(self, number, waves, place, mishap):
        part = self.pick(open_lake(self.lake.url).parts, number)
        sound = snapshot(self.lake, part.arrays) | {part.published: self.lake.read(part.published)}
        lost = amps_in([read_rows(self.lake, part, ["i_rms", "site"])])
        name, before = f"{part.arrays}/cycles/c.0.0.0" if waves else part.published, self.visible()
        self.lake.write(name, damaged := flipped(sound[name], max(place, 0.01)))
        assert self.repair(mishap).incomplete == len(lost)
        assert self.visible() == before - lost
        assert damaged in snapshot(self.lake, "damaged").values()
        for name, content in sound.items():
            self.lake.write(name, content)
        assert self.repair().incomplete == 0

    @rule(mishap=MISHAP)
    def merge(self, mishap):
        self.run(lambda: compact(self.lake.url), mishap)

    @rule(mishap=MISHAP)
    def back_up(self, mishap):
        self.run(lambda: backup(self.lake.url, self.copy.url), mishap)
        assert self.visible(self.copy) == self.visible()
        assert verify(self.copy.url).problems == []

    @precondition(lambda self: any(file.site for file in self.stored.values()))
    @rule(number=PICK, mishap=MISHAP)
    def rename_a_site(self, number, mishap):
        old = self.pick({file.site for file in self.stored.values()} - {None}, number)
        new = f"home-{next(self.numbers)}x"
        self.renamed = {name: new if now == old else now for name, now in self.renamed.items()} | {old: new}
        for model in (self.stored, self.held):
            model |= {amps: file._replace(site=new) for amps, file in model.items() if file.site == old}
        self.run(lambda: rename(self.lake.url, old, new), mishap)

    @precondition(lambda self: any(file.site for file in self.stored.values()))
    @rule(number=PICK, mishap=MISHAP)
    def erase_a_site(self, number, mishap):
        site = self.pick({file.site for file in self.stored.values()} - {None}, number)
        names = {site, *(name for name, now in self.renamed.items() if now == site)}
        self.renamed |= dict.fromkeys(names)
        self.stored, self.held = (
            {a: it for a, it in model.items() if it.site != site} for model in (self.stored, self.held)
        )
        self.sites = [f"home-{next(self.numbers)}y" if name in names else name for name in self.sites]
        self.run(lambda: erase(self.lake.url, site), mishap)
        self.ingest()
        for name, content in (*snapshot(self.lake).items(), *snapshot(self.copy).items()):
            with suppress(ValueError, OSError):  # most files are compressed
                content += str(pq.ParquetFile(io.BytesIO(content)).read().to_pylist()).encode()
            assert not any(erased.encode() in content + name.encode() for erased in names), name

    @precondition(lambda self: self.held)
    @rule(number=PICK)
    def undo_a_correction(self, number):
        held = list(
            entries.read_entries(self.lake, ledger.read_ledger(self.lake).of("recordings.parquet", held=True))
        )
        before, key = self.committed(held=True), self.pick({entry.recording_key for entry in held}, number)
        try:
            restore(self.lake.url, [key])
        except InputError as error:
            assert "under the same key" in str(error)
            return
        [(amps, _)] = before - self.committed(held=True)
        back = self.held.pop(amps)
        for other, _ in self.committed(held=True) - before:
            self.held[other] = gone = self.stored.pop(other)
            assert (gone.site, gone.start) == (back.site, back.start)
        self.stored[amps] = back
        self.ingest()

    @invariant()
    def the_lake_holds_what_the_dictionary_does(self):
        self.steps["steps"] += 1
        assert self.visible() == {(file.amps, file.site): CYCLES for file in self.stored.values()}
        assert self.committed(held=True) == {(file.amps, file.site): CYCLES for file in self.held.values()}
        opened = open_lake(self.lake.url)
        measured = [
            opened.measurements(site, columns=["i_rms"])[0].to_pylist() for site in opened.mains_sites()
        ]
        found = sorted(round(levels[0]) for site in measured for levels in site)
        assert found == sorted(file.amps for file in self.stored.values() if file.kind == "mains")


def explore(tmp_path, lakes, wanted, length):
    steps, numbers = Counter(), count()

    def machine():
        number = next(numbers)
        return Deliveries(tmp_path / f"source{number}", f"{lakes}/{number}", steps)

    for number in count(SEED):
        if steps["steps"] >= wanted:
            break
        examples = min(max((wanted - steps["steps"]) // length, 2), 20)
        quick = settings(
            max_examples=examples,
            stateful_step_count=length,
            phases=[Phase.generate],
            derandomize=False,
            suppress_health_check=list(HealthCheck),
        )
        run_machine(seed(number)(lambda: machine()), settings=quick)
    print(dict(steps))
    assert steps["stopped"]


def test_on_a_disk(tmp_path):
    explore(tmp_path, tmp_path, STEPS or 100, 25)


def test_on_s3(tmp_path, bucket):
    explore(tmp_path, bucket, STEPS or 10, 25 if STEPS else 6)
