"""Findings must be true: each figure is worked out again from the readings, and noise gives none."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from benchmarks.buildings import analysed, changed_building, days_off, months_late, unchanging_building
from nilm_etl.simulation.meters import simulate_readings
from nilm_models.patterns.report.findings import dated_transitions, meter_findings, step_sentence

NUMBER, DATE, PERIOD = r"(-?[\d,.]*\d)", r"(\d{4}-\d\d-\d\d)", r"(\d{4}-[\dWQ]+)"
UNIT = r"[kM]?W(?:h per (?:\d+ )?[a-z]+)?"
MOVED = r"(rose|fell)(?: by (under 1|\d+)%)?"
WEEK = pd.Timedelta(weeks=1)
HOURS = pd.date_range("2023-01-01", periods=24 * 182, freq="h")


class Checker:
    """Each method checks the kind of sentence that has its name in PATTERNS, against the rows."""

    def __init__(self, rows, whole):
        self.rows, self.kinds = rows.set_index("time"), Counter()
        self.rows["The load"] = self.rows[whole].sum(axis=1, skipna=False)
        self.whole = whole

    def check(self, finding):
        for sentence in re.split(r"(?<=\.) ", finding):
            kinds = [name for name, pattern in PATTERNS.items() if re.fullmatch(pattern, sentence)]
            assert kinds, f"no check for: {sentence}"
            getattr(self, kinds[0])(*re.fullmatch(PATTERNS[kinds[0]], sentence).groups())
            self.kinds[kinds[0]] += 1

    def mean(self, load, first, weeks):
        rows = self.rows[(self.rows.index >= first) & (self.rows.index < first + weeks * WEEK)]
        return rows[self.whole if load == "The load" else [load]].mean().sum()

    def sides(self, load, day, weeks):
        return self.mean(load, day - weeks * WEEK, weeks), self.mean(load, day, weeks)

    def same(self, written, values, moved=None, percent=None):
        assert [float(each.replace(",", "")) for each in written] == pytest.approx(
            values, rel=0.0051, abs=1e-6
        )
        assert moved in (None, "rose" if values[-1] > values[0] else "fell")
        if percent:
            self.percent = 100 * (values[1] / values[0] - 1)
            assert (0 if percent == "under 1" else int(percent)) == pytest.approx(abs(self.percent), abs=0.51)

    def step(self, load, moved, percent, day, before, weeks, after):
        self.load, self.day, self.weeks = load, pd.Timestamp(day), int(weeks)
        self.same([before, after], self.sides(load, self.day, self.weeks), moved, percent)
        self.happened_then(load)

    def happened_then(self, load):
        wide, near = (
            np.diff(self.sides(load, self.day, it))[0] for it in (self.weeks, (min(self.weeks, 8) + 1) // 2)
        )
        assert near / wide >= 0.5

    def other_year(self, when, before, after):
        day = self.day + 52 * WEEK * (1 if when == "later" else -1)
        self.same([before, after], self.sides(self.load, day, self.weeks))

    def causes(self, text):
        for load, before, after in re.findall(
            rf"(.+?) went from {NUMBER} to {NUMBER} {UNIT}(?:, | and |$)", text
        ):
            self.same([before, after], self.sides(load, self.day, self.weeks))
            self.happened_then(load)
            self.kinds["cause"] += 1

    def then_and_now(self, moved, percent, before, weeks, first, after, last):
        means = [self.mean("The load", pd.Timestamp(day), int(weeks)) for day in (first, last)]
        self.same([before, after], means, moved, percent)

    def medians(self, text):
        for median, year in re.findall(rf"{NUMBER} {UNIT} in (\d+)", text):
            self.same([median], [self.rows["The load"][self.rows.index.year == int(year)].median()])

    def gap(self, load, count, first, last):
        lacking = self.rows.index[self.rows[load].isna()]
        assert (f"{len(lacking):,}", str(lacking[0].date()), str(lacking[-1].date())) == (
            count,
            first,
            last or first,
        )

    def transition(self, period, pattern, event, held):
        periods = list(self.rows["period"].unique())
        self.period, self.previous = period, periods[periods.index(period) - 1]
        before, now = (
            (self.rows["cluster"][self.rows["period"] == it] == int(pattern)).mean()
            for it in (self.previous, period)
        )
        share = before if event in ("merged", "faded") else now
        assert share < 0.01 if held == "under 1" else 100 * share == pytest.approx(int(held), abs=0.51)
        assert {"emerged": before, "split": before, "merged": now, "faded": now}.get(event, 0) == 0

    def change(self, figure, load, days, start, stop, moved, before, previous, after, period, first, since):
        rows = self.rows
        if days:
            rows = rows[(rows.index.day_of_week < 5) == (days == "on weekdays")]
        if start:
            rows = rows[(rows.index.hour >= int(start)) & (rows.index.hour < int(stop))]
        groups = rows.groupby("period")[load]
        figures = groups.mean() if figure == "mean" else groups.std(ddof=0)
        self.same([before, after], figures[[previous, period]].tolist(), moved)
        assert figures.index.get_loc(period) - figures.index.get_loc(previous) == 1
        assert abs(figures[period] - figures[previous]) > 0.01 * figures[previous]
        if since:
            self.same([first], [figures[since]])

    def remark(self):
        """One with no figure from the readings."""


PATTERNS = {
    "step": rf"(.+) {MOVED} around \d+ \w+ \d+ \({DATE}\), from a mean of {NUMBER} in the (\d+) weeks? "
    rf"before to {NUMBER} {UNIT} in the \d+ weeks? after\.",
    "other_year": rf"A year (earlier|later), it went from {NUMBER} to {NUMBER} {UNIT} over those weeks\.",
    "causes": r"Across the step, (.+)\.",
    "then_and_now": rf"The load {MOVED}, from a mean of {NUMBER} in the (\d+) weeks? from {DATE} to {NUMBER} "
    rf"{UNIT} in the \d+ weeks? from {DATE}\.",
    "medians": r"The median load was (.+)\.",
    "gap": rf"(.+) lacks ([\d,]+) readings? (?:on|between) {DATE}(?: and {DATE})?\.",
    "transition": rf"In {PERIOD}, pattern (\d+) (\w+).*? held (under 1|\d+)% of the time\.",
    "change": r"The (mean|standard deviation) of (.+?)(?: (on weekdays|at weekends))?"
    rf"(?: from (\d\d):00 to (\d\d):00)? (rose|fell) from {NUMBER} in {PERIOD} to {NUMBER} {UNIT} in {PERIOD}"
    rf"(?:, having been {NUMBER} in {PERIOD})?\.",
    "remark": r"(?:No |With under 18|A step remains|That is not|It was regrouped|Dating a|There is only"
    r"|A shorter).*",
}
REAL_FILES = {
    "charlottesville-circuits.csv": {"step", "cause", "other_year", "medians", "transition", "change"},
    "nrel-office-2011.csv": {"step", "cause", "transition", "change"},
    "retrofit-*.csv": {"step", "medians", "change"},
    "retrofit-3-after.csv": set(),
    "uci-household-hourly.csv": {"then_and_now", "medians", "change"},
    "uci-household-minutes.txt": set(),
    "uci-steel.csv": {"step"},
    "pge-export.csv": {"step"},
    "ausgrid-long.csv": {"step"},
    "ausgrid-day-per-row.csv": {"step"},
    "nem12-solar.csv": set(),
}


def check_everything(tables, summary, whole=None):
    rows, meter = tables["assignments"], tables["ranking"].iloc[0]
    rows["time"] = rows["time"].dt.tz_localize(None)
    checker = Checker(rows, whole or summary.columns)
    for finding in [*summary.findings, *tables["transitions"]["finding"]]:
        checker.check(finding)
    checker.percent = 0
    checker.check(meter["finding"])
    assert 100 * meter["change"] == pytest.approx(checker.percent, abs=1e-6)
    means = rows.groupby("period")[summary.columns].mean()
    for row in tables["transitions"].dropna(subset="load").itertuples():
        before, after = means[row.load].shift()[row.period], means[row.load][row.period]
        assert (row.before, row.after, row.change) == pytest.approx((before, after, after - before))
    return set(checker.kinds)


@pytest.mark.parametrize(("files", "kinds"), REAL_FILES.items())
def test_every_sentence_on_the_real_files(track, shared_data, files, kinds):
    tables, summary = track(*sorted((shared_data / "meters").glob(files)))
    whole = [name for name in summary.columns if name.startswith("Global")]
    assert check_everything(tables, summary, whole) >= kinds


@pytest.mark.parametrize("options", [{"period": "week"}, {"period": "quarter", "method": "xmeans"}])
def test_every_sentence_in_other_periods_and_with_gaps(track, office, options):
    readings = office.copy()
    readings.loc[1000:1500, "Plugs (kW)"] = np.nan
    assert check_everything(*track(readings, **options)) >= {"gap", "transition", "change"}


def test_the_water_cooler_is_not_blamed_for_the_rise_in_january(track, shared_data):
    """It rose in November, and drew 254 before the step and 253 after."""
    tables, summary = track(shared_data / "meters" / "charlottesville-circuits.csv")
    assert "(2016-01-04)" in summary.findings[0]
    assert "Water Cooler" not in summary.findings[0]
    cooler = tables["transitions"].query("load == '2nd flr Water Cooler' and change > 100")
    assert set(cooler["period"]) == {"2015-11"}


def test_flat_racks_are_one_pattern(track, shared_data):
    _, summary = track(shared_data.parent / "cases" / "patterns" / "flat.csv")
    assert (summary.patterns, summary.transitions) == (1, {})


NOISES = {
    "slight": lambda random, size: random.normal(20, 0.2, size),
    "wide": lambda random, size: random.normal(10, 2.5, size),
    "even": lambda random, size: random.uniform(1, 3, size),
    "skewed": lambda random, size: random.lognormal(0, 0.5, size),
    "rounded": lambda random, size: random.normal(50, 0.3, size).round(),
    "wandering": lambda random, size: (
        10 + pd.DataFrame(random.normal(0, 3, size)).ewm(span=12).mean().to_numpy()
    ),
}


@pytest.mark.parametrize("options", [{}, {"method": "xmeans"}, {"period": "week"}, {"by": "day"}], ids=str)
@pytest.mark.parametrize("noise", NOISES)
def test_loads_that_only_have_noise(noise, options):
    for loads in (1, 2, 6):
        values = NOISES[noise](np.random.default_rng(loads), (len(HOURS), loads))
        result = analysed(pd.DataFrame(values).add_suffix(" (kW)").assign(Time=HOURS), **options)
        assert (len(set(result.history.patterns)), result.transitions, result.steps) == (1, 0, [])


@pytest.mark.parametrize("method", ["lamda", "xmeans"])
def test_a_pattern_for_each_real_level_and_none_for_a_flicker(method):
    random = np.random.default_rng(0)
    level = random.choice(3, len(HOURS))
    loads = {
        "Pumps (kW)": np.array([5, 12, 20])[level] + random.normal(0, 0.4, len(HOURS)),
        "Rack (kW)": random.normal(20, 0.2, len(HOURS)),
        "Idle (kW)": 0.1 * random.integers(0, 2, len(HOURS)),
    }
    result = analysed(pd.DataFrame({"Time": HOURS, **loads}), method=method)
    assert (result.history.patterns == level + 1).mean() > 0.999
    assert not result.transitions


def test_unchanging_buildings_show_no_transition():
    assert sum(bool(analysed(unchanging_building(seed)).transitions) for seed in range(5000, 5020)) <= 1


def test_a_change_of_15_per_cent_is_found_with_its_load_and_month():
    pairs = [(each, analysed(each.readings)) for each in map(changed_building, range(5100, 5120))]
    assert sum(months_late(*pair) == 0 for pair in pairs) >= 18
    assert sum(days_off(*pair) in range(8) for pair in pairs) >= 18


@pytest.fixture(scope="module")
def steady():
    return simulate_readings(months=8, changes=False).drop(columns="state")


def test_a_holiday_a_clock_change_and_a_mild_season_are_no_change(steady):
    readings, loads = steady.copy(), list(steady)[1:]
    summer = readings["Time"] >= "2023-03-26"
    readings.loc[summer, loads] = readings[loads].shift(1)[summer]
    readings.loc[readings["Time"].between("2023-05-23", "2023-06-01"), loads] *= 0.3
    readings["Ventilation (kW)"] *= 1 + 0.08 * np.cos(2 * np.pi * readings["Time"].dt.day_of_year / 365)
    assert meter_findings(analysed(readings)) == [
        "No lasting step of 10% or more was found in the whole load.",
        "No change in the patterns stood out from the noise.",
    ]


def named(result):
    return [
        (it.period, result.loads.names[each.load]) for it in dated_transitions(result) for each in it.changes
    ]


def test_a_load_that_moves_to_other_hours_at_the_same_mean(steady):
    readings, later = steady.copy(), steady["Time"] >= "2023-05-01"
    readings.loc[later, "Lighting (kW)"] = np.roll(readings["Lighting (kW)"], 5)[later]
    result = analysed(readings)
    assert set(named(result)) == {("2023-05", "Lighting (kW)")}
    assert "from 06:00 to 12:00 fell" in meter_findings(result)[1]


def test_a_new_use_on_two_days_a_week_emerges(steady):
    readings, times = steady.copy(), steady["Time"].dt
    days = np.random.default_rng(0).random(366) < 2 / 7
    readings.loc[days[times.day_of_year] & (times.month >= 5) & (times.hour < 5), "Car chargers (kW)"] = 22
    (dated,) = dated_transitions(analysed(readings))
    assert (dated.period, dated.transition.kind, dated.transition.loads) == ("2023-05", "emerge", [4])


def test_a_slow_rise_adds_up_and_says_where_it_began():
    times = pd.date_range("2023-01-01", periods=24 * 540, freq="h")
    rack = np.random.default_rng(0).normal(20, 1, len(times)) * 1.04 ** (np.arange(len(times)) / 730)
    findings = meter_findings(analysed(pd.DataFrame({"Time": times, "Rack (kW)": rack})))
    assert any("having been 20.4 in 2023-01" in finding for finding in findings)


def test_a_load_that_starts_from_nothing_has_no_percentage(track, steady):
    started, halved = steady.assign(meter="started"), steady.assign(meter="halved")
    started.loc[started["Time"] < "2023-04-03", list(steady)[1:]] *= 0.01
    halved.loc[halved["Time"] >= "2023-04-03", list(steady)[1:]] *= 0.5
    tables, summary = track(pd.concat([steady.assign(meter="steady"), halved, started]))
    assert summary.meters == ["started", "halved", "steady"]
    assert tables["ranking"]["change"].tolist() == pytest.approx([np.nan, -0.5, 0], abs=0.005, nan_ok=True)
    assert summary.findings[0].startswith("started: The load rose around 3 April 2023")
    assert summary.findings[1].startswith("halved: The load fell by 50% around 3 April 2023")
    assert summary.findings[2] == "steady: No change stood out from the noise."


def test_a_load_that_steps_at_another_time_is_no_cause(steady):
    readings = steady.copy()
    readings.loc[readings["Time"] >= "2023-03-27", "Kitchen (kW)"] += 3.5
    readings.loc[readings["Time"] >= "2023-05-08", "Plugs (kW)"] += 12
    result = analysed(readings)
    sentence = step_sentence(result, result.main_step)
    assert "(2023-05-08)" in sentence and "Plugs (kW) went" in sentence and "Kitchen" not in sentence
