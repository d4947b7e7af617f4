import re

import typer.main
from typer.testing import CliRunner

from nilm_flows.cli import app


def test_the_help_lists_every_command_once_under_its_job():
    shown = CliRunner().invoke(app, ["--help"]).output
    listed = re.findall(r"(?m)^  ([a-z]+)  ", shown)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert re.search(r"Keep the lake:\n  verify ", shown)
