"""One site of a source: its recordings are measured as ingest would, and named at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from nilm_etl.batch.blocks import NO_CYCLES, Failure, Measured, Opened, Share, analyse_share
from nilm_etl.batch.polarity import Polarity
from nilm_etl.batch.problems import Problem
from nilm_etl.core.progress import log, track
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
    model: "Model | None", interval_s: int, min_step_w: float, recordings: list[Recording]
) -> SiteResult:
    result = SiteResult(recordings[0].site)
    in_turn = track(recordings, f"Measuring {result.site or 'the mains'}, recordings", len(recordings))
    measured = [rows for recording in in_turn for rows in _measure(recording, min_step_w, result)]
    if not measured:
        return result
    rows = pa.concat_tables(measured)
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


def _measure(
    recording: Recording,
    min_step_w: float,
    result: SiteResult,
    reversed_channels: frozenset[str] | None = None,
) -> list[pa.Table]:
    polarity, tables, seconds, untimed = Polarity(reversed_channels), [], 0.0, False
    for found in analyse_share(Share(recording), None, polarity, measure=True, min_step_w=min_step_w):
        if isinstance(found, Failure):
            result.set_aside.append(Problem(recording.id, found.reason))
            return []
        if isinstance(found, Opened):
            seconds, untimed = found.seconds, found.start_time is None
        elif isinstance(found, Measured):
            tables.append(found.rows)
    if reversed_channels is None and not polarity.was_right:
        return _measure(recording, min_step_w, result, polarity.reversed_channels)
    rows = pa.concat_tables(tables)
    if not rows["problem"].null_count:
        result.set_aside.append(Problem(recording.id, NO_CYCLES.reason))
        return []
    result.recordings, result.untimed = result.recordings + 1, result.untimed + untimed
    result.seconds += seconds
    for name, value in (("site", recording.site), ("recording", recording.id)):
        rows = rows.append_column(name, pa.array([value] * len(rows), pa.string()))
    return [rows]
