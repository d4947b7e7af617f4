import shlex

import pandas as pd
import pytest

from nilm_etl.homes import read_homes
from nilm_etl.simulation import mains_capture, simulate_homes


@pytest.mark.parametrize(("supply", "interval_s"), [("single", 1), ("three", 30)])
def test_readings_are_of_the_same_household_as_its_waveforms(tmp_path, supply, interval_s):
    simulate_homes(tmp_path, sites=1, seconds=120, interval_s=interval_s, supply=supply)
    [home] = read_homes(tmp_path)
    truth = mains_capture(120, sample_rate=2000, supply=supply).energy_wh
    found = {name: watts.sum() * interval_s / 3600 for name, watts in home.appliances_w.items()}
    assert (home.zone, home.interval_s, len(home.time)) == ("UTC", interval_s, 120 / interval_s)
    assert found == pytest.approx(
        {name: truth[name] for name in truth.keys() - {"always_on"}}, rel=0.08, abs=0.01
    )
    assert home.mains_w.sum() * interval_s / 3600 == pytest.approx(sum(truth.values()), rel=0.06)


def test_the_command_writes_a_file_for_each_home(tmp_path, nilm):
    nilm("simulate", tmp_path, *shlex.split("--readings --sites 2 --days 1 --interval 15min --solar-w 3000"))
    tables = [pd.read_csv(path) for path in sorted(tmp_path.glob("*.csv"))]
    assert [len(table) for table in tables] == [96, 96] and tables[0].mains.min() < 0
