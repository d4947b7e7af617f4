from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import read_site, replace_span

SCHEMA = pa.schema({"site": pa.string(), "time": pa.timestamp("us", "UTC"), "energy_wh": pa.float64()})
DAYS = [datetime(2024, 1, 30, tzinfo=UTC) + timedelta(days=number) for number in range(36)]
SPANS = st.tuples(st.integers(0, 34), st.integers(1, 35), st.sets(st.integers(0, 34)))


@given(st.lists(SPANS, min_size=1, max_size=4))
def test_a_span_replaces_its_own_rows_and_no_others(tmp_path_factory, spans):
    storage, expected = Storage.at(tmp_path_factory.mktemp("lake")), {}
    for number, (first, length, days) in enumerate(spans):
        stop = min(first + length, 35)
        new = {DAYS[day]: float(number) for day in sorted(days) if first <= day < stop}
        expected = {day: it for day, it in expected.items() if not DAYS[first] <= day < DAYS[stop]} | new
        rows = pa.table([["../a"] * len(new), list(new), list(new.values())], schema=SCHEMA)
        replace_span(storage, "energy", "../a", rows, DAYS[first], DAYS[stop])
    found = read_site(storage, "energy", "../a") or SCHEMA.empty_table()
    assert [(row["time"], row["energy_wh"]) for row in found.to_pylist()] == sorted(expected.items())


def test_days_are_read_by_span_and_sites_stay_apart(tmp_path):
    storage = Storage.at(tmp_path)
    for site, covered_s in (("a", [1, 2]), (None, [3, 4])):
        rows = pa.table({"day": [date(2024, 1, 31), date(2024, 2, 1)], "covered_s": covered_s})
        replace_span(storage, "health", site, rows)
    assert read_site(storage, "health", "a", DAYS[2], columns=["covered_s"]).to_pydict() == {"covered_s": [2]}
    assert read_site(storage, "health", None, stop=DAYS[2])["covered_s"].to_pylist() == [3]
    assert read_site(storage, "health", "b") is None
