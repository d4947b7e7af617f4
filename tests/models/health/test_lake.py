"""The lake's health table: the same in any order of delivery, at a night's cost, and open to correction."""

import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from nilm_etl import Compute, InputError, SourceOptions, ingest, open_lake
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake, pending
from nilm_etl.simulation import Pilot
from nilm_models import health
from nilm_models.health import check, checked_measurements, correct, list_corrections, undo_correction
from tests.models.health.support import DAY, NIGHT, NOON, RATE, gains, home, sines

PATTERN = "{site}/{utc:%Y%m%d-%H%M%S}.npy"


class Fleet:
    """A lake, and what the nightly run does with it, short of the energy."""

    def __init__(self, folder):
        self.source, self.lake = folder / "source", folder / "lake"
        self.redone = []

    def deliver(self, signals, start, site="h"):
        path = self.source / site / f"{start:%Y%m%d-%H%M%S}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.transpose(signals).astype(np.float32))

    def ingest(self, **options):
        ingest(
            self.source, self.lake, options=SourceOptions(RATE, kind="mains", path_pattern=PATTERN, **options)
        )

    def update(self, **options):
        lake = open_lake(self.lake)
        summary = health.update_health(lake, **options)
        names, self.redone = pending.read(lake.storage)
        pending.clear(lake.storage, names)
        return summary

    def night(self, **options):
        self.ingest()
        return self.update(**options)

    @property
    def health(self):
        return ds.dataset(self.lake / "health").to_table().sort_by([(it, "ascending") for it in KEYS])

    def faults(self, site="h"):
        return {row["day"].day: row["fault"] for row in self.health.to_pylist() if row["site"] == site}

    def gains(self, site="h"):
        return gains(health.Checked(checked_measurements(open_lake(self.lake), site), None, None))

    def is_redone(self, time):
        return any(span.start <= time + timedelta(seconds=1) <= span.stop for span in self.redone)


KEYS = ("site", "channel", "day")


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def from_scratch(lake):
    lake = open_lake(lake)
    return check(pa.concat_tables(lake.measurements(site) for site in lake.mains_sites()))


def test_every_fault_of_the_pilot_is_named_once_and_no_healthy_home(fleet):
    pilot, announced = Pilot(homes=20, nights=3, seconds=60, sample_rate=2000), []
    for night in range(pilot.nights):
        folder = pilot.deliver(fleet.source, night).folder
        ingest(fleet.source, fleet.lake, options=pilot.options, compute=Compute(1))
        shutil.rmtree(folder)
        announced += [
            (it.site, it.day, it.fault) for new in fleet.update().new_problems.values() for it in new
        ]
    planted = pilot.faults.dropna()
    assert sorted(announced) == list(zip(planted.site, planted.first_day, planted.reported_as, strict=True))
    assert {(it["site"], it["day"], it["fault"]) for it in fleet.health.to_pylist() if it["problem"]} == {
        (it.site, it.first_day + timedelta(days), it.reported_as)
        for it in planted.itertuples()
        for days in range((it.last_day - it.first_day).days + 1)
    }
    assert fleet.health == from_scratch(fleet.lake).health.sort_by([(it, "ascending") for it in KEYS])


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_delivery_does_not_matter(fleet, seed):
    """Each file's verdict here rests on another's, and the days cross the end of a month."""
    first = datetime(2024, 2, 27, 12, tzinfo=UTC)
    files = [
        (sines(-800), first),  # open, but for the night after it
        (sines(-800), first + timedelta(hours=14)),
        (sines(-500), first + 3 * DAY),  # open, but for what is remembered
        (sines(900), first + 4 * DAY + timedelta(hours=11)),
        (sines(-900), first + 4 * DAY + timedelta(hours=11, seconds=10)),  # its mirror image
        (sines(0), first + 6 * DAY),
    ]
    booked = {}
    for number in np.random.default_rng(seed).permutation(len(files)):
        fleet.deliver(*files[number])
        fleet.night()
        starts = open_lake(fleet.lake).measurements("h")["start"].to_pylist()
        for start, verdict in zip(starts, fleet.gains(), strict=True):
            assert booked.get(start) == verdict or fleet.is_redone(start)
            booked[start] = verdict
        assert fleet.health == from_scratch(fleet.lake).health
    assert [verdict[0][2] for _, verdict in sorted(booked.items())] == [-1, -1, -1, 1, -1, None]


def test_a_night_reads_no_more_of_a_long_history_than_of_a_short_one(fleet, monkeypatch):
    def cost_of_night(day):
        fleet.deliver(sines(100, seconds=1), NOON + day * DAY)
        fleet.ingest()
        reads, rows = [], []
        read, measurements = Storage.read, Lake.measurements
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "read", lambda self, name: reads.append(name) or read(self, name))
            patch.setattr(
                Lake, "measurements", lambda *a, **k: rows.append(it := measurements(*a, **k)) or it
            )
            fleet.update()
        return sum("health" in name for name in reads), sum(map(len, rows))

    costs = []
    for days in (range(10), range(11, 132)):
        for day in days:
            fleet.deliver(sines(100, seconds=1), NOON + day * DAY)
        fleet.night()
        costs.append(cost_of_night(days.stop))
    assert costs[0] == costs[1]


def test_missing_days_come_and_go_with_the_day_given_and_with_late_files(fleet):
    fleet.deliver(sines(100), NOON)
    assert fleet.night().new_problems == {}
    (problem,) = fleet.update(as_of="2024-03-06").new_problems["h"]
    assert (problem.day, problem.fault) == (date(2024, 3, 5), "missing")
    later = fleet.update(as_of=date(2024, 4, 2))
    assert (later.new_problems, later.sites_with_problems, len(fleet.health)) == ({}, ["h"], 30)
    fleet.deliver(sines(100), NOON + 2 * DAY)
    fleet.night()
    assert fleet.faults() == {4: None, 5: "missing", 6: None}
    assert health.unreported(fleet.lake) == [problem]
    health.mark_reported(fleet.lake, [problem])
    assert health.unreported(fleet.lake) == []


@pytest.mark.parametrize("kill_at", range(5))
def test_a_kill_at_any_write_loses_no_alert_and_no_changed_verdict(fleet, monkeypatch, kill_at):
    first = datetime(2024, 2, 29, 12, tzinfo=UTC)
    fleet.deliver(sines(-800), first)
    fleet.night()
    fleet.deliver(sines(-800), first + timedelta(hours=14))
    fleet.ingest()
    writing, writes = Storage.writing, iter(range(99))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Storage, "writing", lambda self, name: 1 / (next(writes) - kill_at) and writing(self, name)
        )
        fleet.update()
    fleet.update()
    assert fleet.is_redone(first)
    assert fleet.faults() == {29: "reversed", 1: "reversed"}
    assert [it.fault for it in health.unreported(fleet.lake)] == ["unknown_polarity", "reversed"]


@pytest.mark.parametrize("harm", ["damage state", "lose state", "lose health"])
def test_what_is_lost_is_worked_out_again(fleet, harm):
    for start in (NIGHT - 30 * DAY, NIGHT):
        fleet.deliver(sines(-800), start)
    fleet.night()
    table = fleet.health
    oldest = min(fleet.lake.glob("health/*/*" if harm == "lose health" else "sites/*/state-health*"))
    oldest.write_text("[{") if harm == "damage state" else oldest.unlink()
    assert fleet.gains() == [[(0, 10, -1)]] * 2
    fleet.update()
    assert fleet.health == table


@pytest.fixture
def week(fleet):
    for day in range(3):
        fleet.deliver(sines(100), NOON + day * DAY)
    fleet.night()
    return fleet


def test_a_ratio_is_corrected_for_a_span_listed_and_undone(week):
    made = correct(week.lake, "h", start="2024-03-05T12:00:04", end="2024-03-05", scale=2, note="CT 200:5")
    with pytest.raises(InputError, match="would count twice"):
        correct(week.lake, "h", start="2024-03-05T12:00:04", end="2024-03-05", scale=2)
    week.update()
    assert week.gains() == [[(0, 10, 1)], [(0, 4, 1), (4, 10, 2)], [(0, 10, 1)]]
    assert [week.is_redone(NOON + day * DAY) for day in range(3)] == [False, True, False]
    assert list_corrections(week.lake) == [made]
    undo_correction(week.lake, made.id)
    week.update()
    assert week.gains() == [[(0, 10, 1)]] * 3 and week.is_redone(NOON + DAY)
    assert str(*list_corrections(week.lake, "h")).endswith("current times 2 (CT 200:5) (undone)")


def test_a_ratio_holds_for_later_files_but_not_for_those_mended_at_the_source(week):
    correct(week.lake, "h", scale=2)
    week.deliver(sines(100), NOON + 3 * DAY)
    week.night()
    assert week.gains() == [[(0, 10, 2)]] * 4
    min(week.source.glob("h/*")).unlink()
    week.ingest(current_scale=2)
    week.update()
    assert week.gains() == [[(0, 10, 2)]] + [[(0, 10, 1)]] * 3


def test_a_stated_polarity_replaces_the_verdict_and_is_not_applied_on_top(fleet):
    voltage, current = home(10)
    fleet.deliver(sines(-800), NOON - 2 * DAY)
    fleet.deliver((voltage, -current), NIGHT, site="turned")
    fleet.night()
    assert fleet.faults()[2] == "unknown_polarity"
    correct(fleet.lake, "h", polarity="normal")
    correct(fleet.lake, "turned", polarity="reversed")
    fleet.update()
    assert (fleet.gains(), fleet.gains("turned")) == ([[(0, 10, 1)]], [[(0, 10, -1)]])
    assert (fleet.faults()[2], fleet.faults("turned")) == (None, {4: None})


def test_a_clock_is_moved_and_later_corrections_use_the_new_times(week):
    shift = correct(week.lake, "h", start="2024-03-06", shift="+1d 1h")
    scale = correct(week.lake, "h", start="2024-03-07", scale=3)
    week.update()
    moved = NOON + 3 * DAY + timedelta(hours=1)
    assert week.faults() == {4: None, 5: None, 6: "missing", 7: None}
    assert week.is_redone(NOON + 2 * DAY) and week.is_redone(moved)
    lake = open_lake(week.lake)
    assert checked_measurements(lake, "h", moved, moved + DAY)["start"].to_pylist() == [moved]
    assert len(checked_measurements(lake, "h", NOON + 2 * DAY, NOON + 3 * DAY)) == 0
    assert week.gains()[-1] == [(0, 10, 3)]
    with pytest.raises(InputError, match="undo it first"):
        undo_correction(week.lake, shift.id)
    for made in (scale, shift):
        undo_correction(week.lake, made.id)
    week.update()
    assert week.faults() == {4: None, 5: None, 6: None} and week.is_redone(moved)


def test_a_late_file_in_a_moved_span_is_moved_too(week):
    correct(week.lake, "h", end="2024-03-05", shift=timedelta(days=-40))
    week.update()
    week.deliver(sines(100), NIGHT)
    week.night()
    assert week.is_redone(NIGHT - 40 * DAY)
    assert week.health["covered_s"][0].as_py() == 20


def test_a_withdrawn_span_books_nothing_and_raises_no_alarm(week):
    week.update(as_of="2024-03-08")
    made = correct(week.lake, "h", start="2024-03-06", withdraw=True)
    week.update(as_of="2024-03-08")
    assert week.gains()[-1] == [(0, 10, None)]
    assert week.faults() == {4: None, 5: None, 6: None}
    assert week.health["covered_s"].to_pylist() == [10, 10, 0]
    undo_correction(week.lake, made.id)
    week.update(as_of="2024-03-08")
    assert week.faults() == {4: None, 5: None, 6: None, 7: "missing", 8: "missing"}


def test_a_trusted_span_is_booked_as_it_was_measured(week):
    week.deliver(sines(0), NOON + 3 * DAY)
    week.night()
    assert week.faults()[7] == "no_current"
    correct(week.lake, "h", start="2024-03-07", trust=True)
    week.update()
    assert (week.faults()[7], week.gains()[-1]) == (None, [(0, 10, 1)])


def test_a_wrong_correction_is_refused_and_leaves_nothing(week):
    for site, options, cause in [
        ("g", {"scale": 2}, "has no site 'g'"),
        ("h", {}, "give one of"),
        ("h", {"scale": 2, "withdraw": True}, "give one of"),
        ("h", {"scale": -1}, "--polarity"),
        ("h", {"scale": 2, "channel": "L2"}, "no channel 'L2'; it has 1"),
        ("h", {"scale": 2, "start": "2025-01-01"}, "no samples in that span"),
        ("h", {"scale": 2, "start": "2024-03-06", "end": "2024-03-04"}, "not after its start"),
        ("h", {"scale": 2, "start": "03/04/2024"}, "more than one way"),
        ("h", {"shift": "60"}, "write it like"),
    ]:
        with pytest.raises(InputError, match=cause):
            correct(week.lake, site, **options)
    assert list_corrections(week.lake) == [] and not pending.read(Storage.at(week.lake)).spans


def test_a_shift_onto_other_samples_is_warned_of_and_is_a_fault_until_it_is_undone(fleet):
    fleet.deliver(sines(100, 2100, 100), NOON)
    fleet.deliver(sines(900, 900, 300), NOON + timedelta(hours=1))
    fleet.night()
    assert not correct(fleet.lake, "h", shift="2h").overlap_s
    shift = correct(fleet.lake, "h", start="2024-03-04T15:00", shift="-1h")
    assert shift.overlap_s == 30 and f"--undo {shift.id}" in str(shift)
    fleet.update()
    assert fleet.faults() == {4: "overlap"} and fleet.health["untrusted_s"].to_pylist() == [pytest.approx(30)]
    undo_correction(fleet.lake, shift.id)
    fleet.update()
    assert fleet.faults() == {4: None}
