"""docs/pilot.md, run as it stands. `nilm` runs in this process, which spares twenty start-ups."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import nilm_etl
from nilm_flows.settings import read_settings
from tests.servers import background, free_ports, listening, wait_for

PAGE = (Path(__file__).parents[2] / "docs" / "pilot.md").read_text("utf-8")
STEPS = re.split(r"(?m)^## \d+\. ", PAGE)


class Reader:
    """Someone who types what the page says, in a terminal with one free port."""

    def __init__(self, servers, run):
        self.servers, self.run, [self.port] = servers, run, free_ports(1)

    def blocks(self, step, language):
        return re.findall(rf"```{language}\n(.*?)```", STEPS[step].replace("3000", str(self.port)), re.S)

    def follow(self, step):
        """Run the step's commands, and look for each quotation in what it says that they print."""
        printed = "".join(self.type(block) for block in self.blocks(step, "sh"))
        for sentence in re.findall(r"You should see (.*?)(?:, since|\.\s)", STEPS[step], re.S):
            for quotation in re.findall("`(.*?)`", sentence):
                assert quotation in printed
        return printed

    def type(self, block):
        if "nilm " not in block:
            return subprocess.run(block, shell=True, check=True, capture_output=True, text=True).stdout
        return "".join(
            self.nilm(it) if it.startswith("nilm ") else self.type(it) for it in block.splitlines()
        )

    def nilm(self, line):
        command, _, file = line.partition(" > ")
        arguments = shlex.split(command)[1:]
        if arguments[0] == "serve":
            server = self.servers.enter_context(
                background(Path(sys.executable).with_name("nilm"), *arguments)
            )
            wait_for(lambda: listening(self.port), server, pause=0.05)
            return ""
        done = self.run(*arguments)
        if file:
            Path(file).write_text(done.stdout)
        return done.output


@pytest.fixture
def reader(tmp_path, nilm_here):
    with chdir(tmp_path), ExitStack() as servers:
        yield Reader(servers, nilm_here)


def test_a_pilot_from_start_to_end(reader):
    suggested = reader.follow(1).partition("Next: ")[2]
    assert reader.blocks(3, "sh")[0].startswith(suggested)
    truth = pd.read_csv("pilot/truth/daily-energy.csv").groupby(["site", "appliance"]).energy_wh.sum()
    reader.follow(2)

    assert "2 new problems" in reader.follow(3)
    Path("nilm.toml").write_text(reader.blocks(3, "toml")[0])
    settings = read_settings("nilm.toml")
    assert Path(settings.registry, "registry.json").exists()
    assert nilm_etl.ingest(settings.source, settings.lake, options=settings.source_options).added == 0

    checked = reader.follow(4)
    assert re.search("site-101.* reversed", checked) and re.search("site-103.* missing", checked)
    by_site = pd.read_parquet("lake/energy").groupby("site").energy_wh.sum()
    assert by_site["site-101"] == pytest.approx(truth["site-101"].sum(), rel=0.02)

    [query] = reader.blocks(6, "sql")
    assert "Kettle" not in duckdb.sql(query).df().appliance.tolist()
    reader.follow(5)
    asked = pd.read_csv("questions.csv").iloc[0]
    assert round(asked.power_w, -2) == 2500 and " 12:00" in asked.time and pd.isna(asked.confidence)

    costs = duckdb.sql(query).df().set_index("appliance")
    assert (costs.index[0], round(costs.wh.iloc[0]), round(costs.pence.iloc[0], 1)) == ("Kettle", 36, 0.9)
    assert costs.wh.drop("unknown", errors="ignore").to_dict() == pytest.approx(
        truth["site-100"].to_dict(), abs=1
    )
    assert "GBP" in reader.follow(6)

    reader.follow(7)
    call = reader.blocks(7, "sh")[1]
    served = {row["appliance"]: row["energy_wh"] for row in json.loads(reader.type(call))["energy"]}
    assert served == pytest.approx(costs.wh.to_dict(), abs=0.06)
    call = call.replace("curl", "curl -o /dev/null -w '%{http_code}'")
    assert reader.type(call.replace("site-100", "site-101")) == "404"
    call = call.replace("$(tail -1 key.csv | cut -d, -f2)", pd.read_csv("key.csv").key[0])
    assert reader.type(call) == "200"

    reader.follow(8)
    metered_wh = pd.read_csv("export/site-100.csv").iloc[:, 1].sum() / 2
    by_site = pd.read_parquet("lake/energy").groupby("site").energy_wh.sum()
    assert by_site["flat-7"] == pytest.approx(metered_wh, rel=1e-3)

    erased = reader.follow(9)
    assert "questions.csv" in erased and "site-100" not in erased.rpartition("4 sites")[2]
    assert reader.type(call) in ("401", "404")
    assert duckdb.sql(query).df().empty
    after = pd.read_parquet("lake/energy").groupby("site").energy_wh.sum()
    assert after.to_dict() == by_site.drop("site-100").to_dict()
    for file in (it for folder in ("lake", "report") for it in Path(folder).rglob("*") if it.is_file()):
        held = pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
        assert b"site-100" not in held, file
