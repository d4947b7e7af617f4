"""Options that several commands share, so that each has one name, default and help text."""

import csv
import os
from typing import Annotated, Any

import typer

from nilm_etl.core.errors import InputError

ENCODING = "The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."
TIME_COLUMN = "The column of times."

# The defaults of functions that would be slow to import. A test holds each equal to its function's.
FOLDS, MAX_EXAMPLES, MIN_STEP_W, WITHIN_S = 10, 20_000, 20.0, 2.0


def _not_a_lake(source: str | None) -> str | None:
    if source and os.path.isfile(os.path.join(source, "lake.json")):
        raise InputError(f"{source} is a lake, not a folder of recordings: name a lake with --lake")
    return source


_SOURCE = typer.Argument(
    help="The recordings: a file, a folder, a zip, or a URL such as s3://bucket/archive.",
    callback=_not_a_lake,
)
_LAKE = "The lake's folder or URL."
_MODEL = "The folder or URL of a model, or of a registry."
_OUT = typer.Option(metavar="FOLDER", help="The folder or URL for the results.")

Source = Annotated[str, _SOURCE]
OptionalSource = Annotated[str | None, _SOURCE]
Lake = Annotated[str, typer.Option(help=_LAKE)]
Lakes = Annotated[list[str], typer.Option(help=_LAKE)]
LakeAsSource = Annotated[str | None, typer.Option(help="A lake to read, in place of files.")]
Model = Annotated[str, typer.Option(help=_MODEL)]
OptionalModel = Annotated[
    str | None, typer.Option(help=f"{_MODEL} Without one, only your answers give loads a name.")
]
NewModel = Annotated[
    str, typer.Option(help="The folder or URL to write the model to. A model that is there is replaced.")
]
Out = Annotated[str, _OUT]
OptionalOut = Annotated[str | None, _OUT]
Site = Annotated[str, typer.Option(help="The site's name, as `nilm status` shows it.")]
OnlySites = Annotated[list[str] | None, typer.Option(help="Only this site.")]
Encoding = Annotated[str | None, typer.Option(help=ENCODING)]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Folds = Annotated[
    int, typer.Option(min=2, help="How many groups are held out in turn. Each costs one training.")
]
Cycles = Annotated[
    str | None,
    typer.Option(
        metavar="N|all",
        help="Mains cycles to keep of each stretch of steady load. Default: the lake's own setting, or 10.",
    ),
]
RECIPES = "default (the most accurate), light (smaller), quick (no image member) or paper (as published)."
Recipe = Annotated[str, typer.Option(help=f"What to train: {RECIPES}")]
MinStep = Annotated[
    float,
    typer.Option(metavar="WATTS", help="The least change in power, active or not, that is a switching."),
]
Within = Annotated[
    float,
    typer.Option(min=0, metavar="SECONDS", help="How far a time with seconds may be from its switching."),
]


def parse_names(names: str | None) -> list[str] | None:
    """Names between commas. One that holds a comma is quoted."""
    if not names:
        return None
    return next(csv.reader([names], skipinitialspace=True))


def parse_cycles(text: str | None) -> Any:
    """A number becomes one; `ingest` judges the rest."""
    return text if text is None else int(text) if text.isdecimal() else text.lower()
