"""Bulk scoring."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_models
from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import spare_pandas
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import LakeAsSource, Model, OptionalSource
from nilm_flows.cli.output import finish
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.sources import SourceOptions

commands = Commands()


@commands.command()
def score(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE.parquet", help="The table to write, a row a recording.")],
    options: "SourceOptions",
    compute: "Compute",
    source: OptionalSource = None,
    lake: LakeAsSource = None,
) -> None:
    """Name the appliance in each recording of a single appliance.

    For a whole home's mains, use `nilm disaggregate`.

    Examples:
        nilm score recordings --model model --out scores.parquet
        nilm score --lake lake --model model --out scores.parquet
    """
    if (source is None) == (lake is None):
        raise InputError("give either a SOURCE or --lake")
    spare_pandas()
    if lake is None:
        summary = run_step(nilm_models.score, str(source), model, out, options=options, compute=compute)
    elif options != type(options)():
        raise InputError("options that describe a source have no effect on a lake: leave them out")
    else:
        summary = run_step(nilm_models.score_lake, lake, model, out, compute=compute)
    finish(summary, set_aside=summary.set_aside)
