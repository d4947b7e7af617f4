"""How a command is declared, and how its help is laid out."""

import re
import sys
from collections.abc import Callable
from itertools import groupby
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from nilm_flows.cli.option_groups import Function, with_option_groups

EXAMPLES = "\n\nExamples:\n"

_LEADING = ("--lake", "--site", "--model", "--out")  # in this order in every command


class Commands(typer.Typer):
    """A command's docstring is its help: a sentence, any paragraphs, and then `Examples:` with one a line."""

    def __init__(self, cls: type[TyperGroup] | None = None, **details: Any) -> None:
        super().__init__(cls=cls or CommandList, no_args_is_help=True, **details)

    def command(self, name: str | None = None) -> Callable[[Function], Function]:  # type: ignore[override]
        register = super().command(name, cls=Command)
        return lambda function: register(with_option_groups(function))


class CommandList(TyperGroup):
    def headings(self) -> dict[str, tuple[str, ...]]:
        return {"Commands": tuple(self.commands)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, names in self.headings().items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{name:12}", self.commands[name].get_short_help_str(sys.maxsize)) for name in names]
                )


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """A wrong call is answered with this line, so it names the options that are required."""
        required = [_call(it) for it in self._options() if it.required]
        return [*map(_call, self._arguments()), *required, "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        description, _, examples = (self.help or "").partition(EXAMPLES)
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(description)
        with formatter.section("Examples"):  # never wrapped, so that they can be pasted
            formatter.write("".join(f"  {line.strip()}\n" for line in examples.splitlines()))
        for heading, parameters in groupby([*self._arguments(), *self._options()], _heading):
            with formatter.section(heading):
                formatter.write_dl([(_call(it), _explanation(it)) for it in parameters], col_max=26)

    def _arguments(self) -> list[Any]:
        return [it for it in self.params if it.param_type_name == "argument"]

    def _options(self) -> list[Any]:
        options: list[Any] = [it for it in self.params if it.param_type_name == "option"]
        leading = [it for name in _LEADING for it in options if name in it.opts and not it.rich_help_panel]
        return leading + [it for it in options if it not in leading]


def _heading(parameter: Any) -> str:
    return parameter.rich_help_panel or f"{parameter.param_type_name.capitalize()}s"


def _call(parameter: Any) -> str:
    """The parameter as it is typed, with a word in capitals for its value."""
    if parameter.param_type_name == "argument":
        value = (parameter.metavar or parameter.name.upper()) + ("..." if parameter.nargs != 1 else "")
        return value if parameter.required else f"[{value}]"
    names = ", ".join(parameter.opts)
    if parameter.is_flag:
        return names
    kind = re.sub(r"^<|( range)?>$", "", parameter.display_type_rich(None))
    if not parameter.metavar and "|" not in kind:
        kind = {"int": "N", "float": "NUMBER"}.get(kind, parameter.opts[0].rpartition("-")[2].upper())
    return f"{names} {kind}"


def _explanation(parameter: Any) -> str:
    sentences = [parameter.help]
    if parameter.multiple:
        sentences.append("Repeat it for more.")
    if parameter.default is not None and parameter.default is not False:
        sentences.append(f"Default: {parameter.default}.")
    return " ".join(sentences)
