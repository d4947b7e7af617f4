"""`score`: name the appliance in each recording of a source, with no lake in between."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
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
from nilm_models.model import Model, load_model
from nilm_models.scoring.output import ScoreFile, ScoreSummary
from nilm_models.scoring.table import ChannelWave, score_waves


def score(
    source: Location,
    model: Location | Model,
    out: Location,
    *,
    options: SourceOptions | None = None,
    compute: Compute | None = None,
) -> ScoreSummary:
    """Name the appliance on each channel of each recording.

    Parameters
    ----------
    source : path or URL
        A file, folder or zip of recordings.
    model : path, URL or Model
        As for `load_model`.
    out : path or URL
        The Parquet file. Earlier scores there are replaced.
    options : SourceOptions, optional
        What the files do not say of themselves.
    compute : Compute, optional
        Where the work runs. By default, on this machine's cores.

    Returns
    -------
    ScoreSummary
        It lists the recordings that could not be used.

    Raises
    ------
    InputError
        If `out` is anything but earlier scores, or no recording can be used.
    """
    location, output = source_location(source), ScoreFile(out)
    if source_location(out) == location:
        raise InputError(f"the scores would overwrite their source, {location}: choose another --out")
    work = partial(_score_task, load_model(model), location)
    with (compute or Compute()).session() as session:
        recordings = recordings_outside(source, options, output.summary.out)
        output.write(_tables(session, work, recordings, output.summary.set_aside))
    if not output.summary.scored:
        raise nothing_usable(location, output.summary.set_aside)
    return output.summary


def _tables(
    session: Session, work: partial, recordings: Iterable[Recording], set_aside: list[Problem]
) -> Iterator[pa.Table]:
    rounds = (
        session.map(
            work,
            plan.tasks(batch, 1, taper=is_last),
            "Scoring, tasks",
            brief=plan.is_brief(batch),
            small=plan.is_small(batch),
        )
        for batch, is_last in plan.rounds(recordings, session.slots)
    )
    for tables, problems in chain.from_iterable(plan.one_ahead(rounds)):
        set_aside += problems
        yield from tables


def _score_task(model: Model, source: str, shares: list[Share]) -> tuple[list[pa.Table], list[Problem]]:
    waves, problems = [], []
    for share in shares:
        found = _channel_waves(share, source)
        for pause in RETRY_PAUSES_S:
            if isinstance(found, Failure) and not found.lasting:
                sleep(pause)
                found = _channel_waves(share, source)
        if isinstance(found, Failure):
            problems.append(Problem(share.recording.id, found.reason))
        else:
            waves += found
    tables, refused = score_waves(model, waves)
    return tables, problems + refused


def _channel_waves(
    share: Share, source: str, reversed_channels: frozenset[str] | None = None
) -> list[ChannelWave] | Failure:
    members, flags, polarity = defaultdict(list), defaultdict[str, int](int), Polarity(reversed_channels)
    for block in analyse_share(share, WINDOW, polarity):
        if isinstance(block, Failure):
            return block
        if isinstance(block, Block):
            cycles = block.cycles
            members[block.channel].append((cycles.stretch_start_s, cycles.waves, cycles["frequency_hz"]))
            flags[block.channel] |= int(np.bitwise_or.reduce(cycles.flags))
    if reversed_channels is None and not polarity.was_right:
        return _channel_waves(share, source, polarity.reversed_channels)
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
        ChannelWave(
            recording.id,
            channel,
            *described,
            *signature(*map(np.concatenate, zip(*blocks, strict=True))),
            flags[channel],
        )
        for channel, blocks in members.items()
    ] or NO_CYCLES
