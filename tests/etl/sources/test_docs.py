import re
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from types import ModuleType

import numpy as np
import soundfile
from typer.testing import CliRunner

from nilm_etl import open_lake
from nilm_etl.sources import SourceOptions
from nilm_etl.sources.formats import READERS
from nilm_flows import cli
from nilm_flows.cli.commands import Commands

PAGE = (Path(__file__).parents[3] / "docs/sources.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_first_command_runs(tmp_path, monkeypatch, csv_text):
    monkeypatch.chdir(tmp_path)
    Path("kettle.csv").write_text(csv_text())
    assert CliRunner().invoke(cli.app, shlex.split(examples("sh")[0])[1:]).exit_code == 0
    assert set(open_lake("lake").recordings().label) == {"Kettle"}


def test_the_manifest_and_the_loop_run(tmp_path, monkeypatch, capsys, signal, csv_text):
    for folder in ("kitchen", "office"):
        (tmp_path / "archive" / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    Path("archive/manifest.csv").write_text(examples("csv")[0])
    Path("archive/office/laptop.csv").write_text(csv_text())
    soundfile.write("archive/kitchen/kettle.flac", np.transpose(signal) / [400, 20], 2000)
    exec(examples("python")[0], {})
    assert capsys.readouterr().out.splitlines() == [
        "kitchen/kettle.flac Kettle 2000.0 (1, 1000)",
        "office/laptop.csv Laptop 2000.0 (1, 1000)",
    ]


def test_the_example_reader_adds_a_format(tmp_path, monkeypatch, signal, load, assert_signal):
    module = ModuleType("nilm_etl.sources.formats.raw")
    exec(examples("python")[1], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(READERS, ".raw", "raw:RawTable")
    np.transpose(signal).astype("<f4").tofile(tmp_path / "a.raw")
    assert_signal(load(tmp_path))


def test_every_setting_is_documented_and_is_an_option():
    values = {
        "kind": "mains",
        "timezone": "UTC",
        "supply": "split",
        "path_pattern": "{site}/*",
        "encoding": "cp1252",
    }
    given = {field.name: values.get(field.name, "7") for field in fields(SourceOptions)}
    app, seen = Commands(), []

    @app.command()
    def command(source: str, options: "SourceOptions"):
        seen.append(options)

    CliRunner().invoke(app, ["here", *(f"--{name.replace('_', '-')}={it}" for name, it in given.items())])
    assert {name: str(value).removesuffix(".0") for name, value in vars(seen[0]).items()} == given
    assert all(f"`{name}`" in PAGE for name in (*given, *READERS))
