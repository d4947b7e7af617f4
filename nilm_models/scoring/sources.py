"""`score`: name the appliance in each recording of a source, with no lake in between."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from time import sleep

import numpy as np
import pyarrow as pa

from nilm_etl.batch import plan
from nilm_etl.batch.blocks import NO_CYCLES, RETRY_PAUSES_S, Block, Failure, Share, analyse_share
from nilm_etl.batch.identity import recording_key, recordings_outside
from nilm_etl.batch.polarity import Polarity
from nilm_etl.batch.problems import Problem, nothing_usable
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.signal import signature
from nilm_etl.signal.steadiness import WINDOW
from nilm_etl.sources import Recording, SourceOptions, source_location
from nilm_models.scoring.output import Output, ScoreSummary
from nilm_models.scoring.scorer import Scorer, Subject, sift


def score(
    source: Location,
    model: Location,
    out: Location,
    *,
    options: SourceOptions | None = None,
    compute: Compute | None = None,
) -> ScoreSummary:
    """Write a row for each channel of each recording to the Parquet file `out`, a path or an fsspec URL.

    Recordings that cannot be used are listed in the summary. Raises InputError if none can be.
    """
    location, output = source_location(source), Output(out)
    target = source_location(out)
    if target == location or (target.startswith(f"{location}/") and output.holds_other_data()):
        raise InputError(f"the scores would overwrite their source, {output.file}: choose another --out")
    work = partial(_score_task, Scorer.of(model), location)
    with (compute or Compute()).session() as session:
        recordings = recordings_outside(source, options, str(output.file))
        output.write(_tables(session, work, recordings, output.summary.set_aside))
    if not output.summary.scored:
        raise nothing_usable(location, output.summary.set_aside)
    return output.summary


def _tables(
    session: Session, work: partial, recordings: Iterable[Recording], set_aside: list[Problem]
) -> Iterator[pa.Table]:
    for batch in plan.rounds(recordings, session.slots):
        tasks = plan.tasks(batch, most_shares=1)
        for tables, problems in session.map(work, tasks, "Scoring, tasks", brief=plan.is_brief(batch)):
            set_aside += problems
            yield from tables


def _score_task(scorer: Scorer, source: str, shares: list[Share]) -> tuple[list[pa.Table], list[Problem]]:
    subjects, problems = [], []
    for share in shares:
        found = _subjects(share, source)
        for pause in RETRY_PAUSES_S:
            if isinstance(found, Failure) and not found.lasting:
                sleep(pause)
                found = _subjects(share, source)
        if isinstance(found, Failure):
            problems.append(Problem(share.recording.id, found.reason))
        else:
            subjects += found
    usable, refused = sift(subjects)
    return scorer.score(usable), problems + refused


def _subjects(
    share: Share, source: str, reversed_channels: frozenset[str] | None = None
) -> list[Subject] | Failure:
    members, polarity = defaultdict(list), Polarity(reversed_channels)
    for block in analyse_share(share, WINDOW, polarity):
        if isinstance(block, Failure):
            return block
        if isinstance(block, Block):
            cycles = block.cycles
            members[block.channel].append((cycles.stretch_start_s, cycles.waves, cycles["frequency_hz"]))
    if reversed_channels is None and not polarity.was_right:
        return _subjects(share, source, polarity.reversed_channels)
    recording = share.recording
    described = (
        recording.label,
        recording.site,
        recording.kind,
        source,
        recording_key(recording),
        recording.fingerprint,
    )
    return [
        Subject(
            recording.id, channel, *described, *signature(*map(np.concatenate, zip(*blocks, strict=True)))
        )
        for channel, blocks in members.items()
    ] or NO_CYCLES
