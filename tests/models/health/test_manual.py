import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from nilm_flows.cli import app
from nilm_models import health

PAGE = (Path(__file__).parents[3] / "docs/health.md").read_text()


def run(line):
    done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_the_examples_find_a_wrong_ratio_and_mend_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first, correcting, comparing = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    assert re.search(r"prints `(.*?)`", PAGE)[1] in [run(line) for line in first.splitlines()][-1]
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[0], {})
    assert capsys.readouterr().out.startswith("site-101 reversed Site site-101")
    assert health.unreported("lake") == []

    by_minute = pd.read_parquet("lake/energy").query("site == 'site-100'").groupby("time").energy_wh.sum()
    Path("bills").mkdir()
    (2 * by_minute).rename("Usage (Wh)").resample("min").sum().to_csv("bills/site-100.csv")
    assert "site-100 differs on 2 of 2 days" in run(comparing)
    listed = [run(line) for line in correcting.splitlines()][1]
    assert "site-100 agrees on 2 days" in run(comparing)
    run(f"nilm correct --lake lake --undo {listed.split()[0]}")
    run("nilm disaggregate --lake lake")
    undone = pd.read_parquet("lake/energy").query("site == 'site-100'")
    assert undone.energy_wh.sum() == pytest.approx(by_minute.sum())
