"""`score_lake`: name the appliance in each recording of a lake, without reading the archive again."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.batch.problems import Problem, nothing_usable
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import made_from
from nilm_etl.lake.reading import open_lake
from nilm_etl.lake.stretches import Bundle, Stretches, read_bundles
from nilm_models.answers import SiteAnswers
from nilm_models.answers.recordings import lake_answers
from nilm_models.model import Model, load_model
from nilm_models.scoring.output import COUNTED_COLUMNS, ScoreFile, ScoreSummary
from nilm_models.scoring.table import SCORES_VERSION, ChannelWave, score_table, score_waves

_BRIEF_RECORDINGS, _SMALL_RECORDINGS = 2000, 300_000  # as `Session.map` means them, at 0.15 ms each
_TASK_RECORDINGS = 2048  # the model costs far more than the reading, so several tasks may share a file
# Every Parquet file in these folders of a lake is read as part of that table.
_LAKE_TABLES = (
    "features",
    "measurements",
    "steps",
    "energy",
    "events",
    "runs",
    "health",
    "recordings.parquet",
)

AnswersBySite = Mapping[str | None, SiteAnswers]


def score_lake(
    lake: Location, model: Location | Model, out: Location, *, compute: Compute | None = None
) -> ScoreSummary:
    """Write the rows that `score` gives for a lake's recordings of single appliances. Mains is left out.

    Each site's answers, from `store_answers`, correct its names.

    Parameters
    ----------
    lake : path or URL
        The lake whose appliance recordings are scored.
    model : path, URL or Model
        As for `load_model`.
    out : path or URL
        The Parquet file. Its rows are kept where the model, the recording and its site's answers are the
        same, so that only what is new is read and scored.
    compute : Compute, optional
        Where the work runs. By default, on this machine's cores.

    Returns
    -------
    ScoreSummary

    Raises
    ------
    InputError
        If `out` is anything but earlier scores, or every recording had to be set aside.
    """
    opened, output = open_lake(lake), ScoreFile(out)
    summary = output.summary
    for table in _LAKE_TABLES:
        if summary.out.startswith(f"{opened.storage}/{table}/"):
            raise InputError(f"{summary.out} would be read as {table}: choose an --out elsewhere")
    loaded, bundles, answers = load_model(model), opened.bundles("appliance"), lake_answers(opened)
    made_from.note(lake, out)
    versions = {"scores_version": SCORES_VERSION, "model_version": loaded.version}
    made_with = json.dumps(versions | {"cycles": opened.settings.cycles})
    with output.earlier(made_with) as earlier, (compute or Compute()).session() as session:
        unchanged, done = _compare(earlier, bundles, answers)
        summary.reused = int(unchanged.sum())
        tasks = [task for bundle in bundles for task in _tasks(bundle, done)]
        if earlier is not None and unchanged.all() and not tasks:
            summary.count(earlier.read(COUNTED_COLUMNS))
        else:
            new = _new_rows(session, loaded, opened.storage, answers, tasks, summary)
            output.write(chain(_kept_rows(earlier, unchanged), new), made_with)
    return summary


def _compare(
    earlier: pq.ParquetFile | None, bundles: Sequence[Bundle], answers: AnswersBySite
) -> tuple[np.ndarray, set[str]]:
    """Which of the earlier rows still hold, and the keys of their recordings."""
    if earlier is None:
        return np.zeros(0, bool), set()
    # Renaming a site leaves its recordings' fingerprints as they were.
    current = {key: (it.fingerprints[key], it.sites[key]) for it in bundles for key in it.fingerprints}
    unchanged, done = [], set[str]()
    for batch in earlier.iter_batches(columns=["recording_key", "fingerprint", "site", "answers_version"]):
        for key, fingerprint, site, version in zip(*batch.to_pydict().values(), strict=True):
            answered = answers[site].version if site in answers else None
            unchanged.append(current.get(key) == (fingerprint, site) and version == answered)
            if unchanged[-1]:
                done.add(key)
    return np.array(unchanged, bool), done


def _kept_rows(earlier: pq.ParquetFile | None, unchanged: np.ndarray) -> Iterator[pa.Table]:
    first = 0
    for batch in earlier.iter_batches() if earlier is not None else ():
        yield pa.table(batch).replace_schema_metadata().filter(unchanged[first : first + len(batch)])
        first += len(batch)


def _new_rows(
    session: Session,
    model: Model,
    lake: Storage,
    answers: AnswersBySite,
    tasks: Sequence[Bundle],
    summary: ScoreSummary,
) -> Iterator[pa.Table]:
    count, found = sum(len(task.fingerprints) for task in tasks), summary.reused > 0
    brief, small = count < _BRIEF_RECORDINGS, count < _SMALL_RECORDINGS
    work = partial(_score_task, model, lake, answers)
    for tables, problems in session.map(work, tasks, "Scoring, tasks", brief=brief, small=small):
        summary.set_aside += problems
        found |= bool(tables)
        yield from tables
    if summary.set_aside and not found:
        raise nothing_usable(str(lake), summary.set_aside)
    if not found:
        yield score_table(model, [])  # so that rows which no longer hold do not stay


def _tasks(bundle: Bundle, done: set[str]) -> Iterator[Bundle]:
    keys = [key for key in bundle.fingerprints if key not in done]
    for first in range(0, len(keys), _TASK_RECORDINGS):
        yield bundle.subset(keys[first : first + _TASK_RECORDINGS])


def _score_task(
    model: Model, lake: Storage, answers: AnswersBySite, bundle: Bundle
) -> tuple[list[pa.Table], list[Problem]]:
    found = (stretches.strongest() for stretches in read_bundles(lake, [bundle]))
    return score_waves(model, [wave for it in found for wave in _channel_waves(it, bundle, answers)])


def _channel_waves(strongest: Stretches, bundle: Bundle, answers: AnswersBySite) -> Iterator[ChannelWave]:
    columns = vars(strongest) | {
        "fingerprint": map(bundle.fingerprints.get, strongest.recording_key),
        "wave": strongest.waves,
        "answers": map(answers.get, strongest.site),
    }
    return map(ChannelWave, *(columns[name] for name in ChannelWave._fields))
