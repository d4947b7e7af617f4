import inspect
import re
import shlex

import pytest
import typer.main
from typer.testing import CliRunner

import nilm_flows
import nilm_models
from nilm_flows.cli import app

ROOT = typer.main.get_command(app)
COMMANDS = {
    f"{name} {inner}".strip(): it
    for name, command in ROOT.commands.items()
    for inner, it in getattr(command, "commands", {"": command}).items()
}


def test_the_help_lists_every_command_once_under_its_job():
    shown = CliRunner().invoke(app, ["--help"]).output
    listed = re.findall(r"(?m)^  ([a-z]+)  ", shown)
    assert sorted(listed) == sorted(ROOT.commands)
    assert re.search(r"Keep the lake:\n  verify ", shown)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_each_option_and_has_examples_that_parse(name):
    command = COMMANDS[name]
    shown = command.get_help(command.context_class(command, info_name=name))
    assert all(it.help for it in command.params)
    assert all(option in shown for it in command.params for option in it.opts if option.startswith("--"))
    assert not re.search(r"<(str|int|float|list)", shown)
    examples = re.findall(rf"(?m)^  nilm {name}\b([^|\n]*)", shown)
    assert examples
    for arguments in examples:
        command.make_context(name, shlex.split(arguments))


def test_a_wrong_call_is_shown_the_options_that_it_needs():
    shown = CliRunner().invoke(app, ["report", "lake"], prog_name="nilm").output
    assert "Usage: nilm report --lake LAKE --out FOLDER [OPTIONS]" in shown


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("run", "run"),
        ("train", "train"),
        ("evaluate", "evaluate"),
        ("disaggregate", "disaggregate"),
        ("learn", "learn_from_events"),
        ("questions", "write_questions"),
        ("label", "store_answers"),
        ("status", "fleet_status"),
        ("compare", "compare_billing"),
        ("patterns", "track_patterns"),
        ("readings train", "train_readings"),
        ("readings evaluate", "evaluate_readings"),
    ],
)
def test_a_commands_defaults_are_its_functions(name, function):
    parameters = inspect.signature(getattr(nilm_flows if name == "run" else nilm_models, function)).parameters
    ours = {it.name: it.default for it in COMMANDS[name].params if it.default and it.name in parameters}
    assert ours and ours == {option: parameters[option].default for option in ours}
