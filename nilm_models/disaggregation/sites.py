"""One site of a source: its recordings are measured as ingest would, and named at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from nilm_etl.batch.blocks import NO_CYCLES, Failure, Measured, Opened, Share, analyse_share
from nilm_etl.batch.polarity import Polarity
from nilm_etl.batch.problems import Problem
from nilm_etl.core.progress import log
from nilm_etl.sources import Recording
from nilm_models.disaggregation.engine.circuits import sort_into_circuits
from nilm_models.disaggregation.engine.columns import Columns, as_results, merged, totals_wh
from nilm_models.disaggregation.engine.days import days_of
from nilm_models.disaggregation.engine.hours import hours_of
from nilm_models.disaggregation.engine.naming import LoadNumberer, ModelNamer
from nilm_models.disaggregation.engine.trace import Trace, trace_of
from nilm_models.disaggregation.results import Event, Run
from nilm_models.health import check
from nilm_models.health.verdicts import with_verdicts

if TYPE_CHECKING:
    from nilm_models.model import Model


@dataclass
class SiteResult:
    site: str | None
    recordings: int = 0
    untimed: int = 0
    overlapping: int = 0
    seconds: float = 0.0
    tables: dict[str, Columns] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    energy_wh: dict[str, float] = field(default_factory=dict)
    traces: list[tuple[str, Trace]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)


class MeasuredRecording(NamedTuple):
    rows: pa.Table
    seconds: float
    untimed: bool


def by_site(recordings: Iterator[Recording]) -> list[list[Recording]]:
    """Where a site has mains, its submetered recordings are left out, as their energy would count twice."""
    sites = defaultdict(list)
    for recording in recordings:
        sites[recording.site].append(recording)
    kept = [[one for one in site if one.kind == "mains"] or site for site in sites.values()]
    if left_out := sum(map(len, sites.values())) - sum(map(len, kept)):
        log.info("Leaving out %d recording(s) of single appliances, at sites that have mains", left_out)
    return kept


def disaggregate_site(
    model: "Model | None",
    interval_s: int,
    min_step_w: float,
    recordings: list[Recording],
    measured: Iterable[MeasuredRecording | Problem] | None = None,
) -> SiteResult:
    """`measured` has what `measure` makes of each recording, if workers have shared that out."""
    result, tables = SiteResult(recordings[0].site), []
    for found in measured or map(partial(measure, min_step_w), recordings):
        if isinstance(found, Problem):
            result.set_aside.append(found)
        else:
            result.untimed, result.seconds = result.untimed + found.untimed, result.seconds + found.seconds
            tables.append(found.rows)
    if not tables:
        return result
    rows, result.recordings = pa.concat_tables(tables), len(tables)
    if recordings[0].kind == "mains":
        rows, _, result.problems = check(rows)
    else:  # one appliance may draw nothing, or only reactive power, with no fault of its sensor
        rows = with_verdicts(rows, [])
    hours, namer = hours_of(rows), LoadNumberer() if model is None else ModelNamer(model)
    days = list(days_of(hours, namer, interval_s=interval_s, min_step_w=min_step_w))
    result.tables = {
        "events": merged([day.events for day in days]),
        "runs": merged([day.runs for day in days]),
        "energy": merged([day.energy for day in days]),
    }
    result.events = as_results(Event, result.tables["events"], result.site)
    result.runs = as_results(Run, result.tables["runs"], result.site)
    result.energy_wh = totals_wh(result.tables["energy"])
    result.overlapping = len({recording for day in days for recording in day.beside})
    traces = [(circuit[0].row.channel, trace_of(circuit)) for circuit in sort_into_circuits(hours)]
    result.traces = [(channel, trace) for channel, trace in traces if len(trace.time_s)]
    return result


def measure(
    min_step_w: float, recording: Recording, reversed_channels: frozenset[str] | None = None
) -> MeasuredRecording | Problem:
    polarity, tables, seconds, untimed = Polarity(reversed_channels), [], 0.0, False
    for found in analyse_share(Share(recording), None, polarity, measure=True, min_step_w=min_step_w):
        if isinstance(found, Failure):
            return Problem(recording.id, found.reason)
        if isinstance(found, Opened):
            seconds, untimed = found.seconds, found.start_time is None
        elif isinstance(found, Measured):
            tables.append(found.rows)
    if reversed_channels is None and not polarity.was_right:
        return measure(min_step_w, recording, polarity.reversed_channels)
    rows = pa.concat_tables(tables)
    if not rows["problem"].null_count:
        return Problem(recording.id, NO_CYCLES.reason)
    for name, value in (("site", recording.site), ("recording", recording.id)):
        rows = rows.append_column(name, pa.array([value] * len(rows), pa.string()))
    return MeasuredRecording(rows, seconds, untimed)
