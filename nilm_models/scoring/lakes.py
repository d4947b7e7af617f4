"""`score_lake`: name the appliance in each recording of a lake, without reading the archive again."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from nilm_etl.batch.problems import Problem, nothing_usable
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake.reading import open_lake
from nilm_etl.lake.stretches import Bundle, Stretches, read_bundles
from nilm_etl.signal import strongest
from nilm_models.scoring.output import Output, ScoreSummary
from nilm_models.scoring.scorer import Scorer, Subject, sift

_BRIEF_RECORDINGS = 2000
_TASK_RECORDINGS = 1000  # the model costs far more than the reading, so several tasks may share a file


def score_lake(
    lake: Location, model: Location, out: Location, *, compute: Compute | None = None
) -> ScoreSummary:
    """Write the rows that `score` gives for the lake's sources to the Parquet file or fsspec URL `out`.

    Rows already in `out` are kept where neither the model nor the recording has changed.
    """
    opened, output = open_lake(lake), Output(out)
    if str(output.file).startswith(f"{opened.storage}/features/"):
        raise InputError(f"{output.file} would be read as features: choose an --out elsewhere")
    scorer = Scorer.of(model)
    made_with = json.dumps({"model_version": scorer.model.version, **opened.settings._asdict()})
    bundles, done = opened.bundles(), set[str]()

    def tables(session: Session) -> Iterator[pa.Table]:
        for table in _still_true(output.earlier_rows(made_with), bundles):
            done.update(table["recording_key"].to_pylist())
            output.summary.reused += table.num_rows
            yield table
        tasks = [task for bundle in bundles for task in _tasks(bundle, done)]
        brief = sum(len(task.fingerprints) for task in tasks) < _BRIEF_RECORDINGS
        work = partial(_score_task, scorer, opened.storage)
        for scored, problems in session.map(work, tasks, "Scoring, tasks", brief=brief):
            output.summary.set_aside += problems
            yield from scored

    with (compute or Compute()).session() as session:
        output.write(tables(session), made_with)
    if not output.summary.scored:
        raise nothing_usable(str(opened.storage), output.summary.set_aside)
    return output.summary


def _still_true(earlier: Iterable[pa.Table], bundles: list[Bundle]) -> Iterator[pa.Table]:
    current = {pair for bundle in bundles for pair in bundle.fingerprints.items()}
    for table in earlier:
        pairs = zip(table["recording_key"].to_pylist(), table["fingerprint"].to_pylist(), strict=True)
        if (kept := table.filter([pair in current for pair in pairs])).num_rows:
            yield kept


def _tasks(bundle: Bundle, done: set[str]) -> Iterator[Bundle]:
    keys = [key for key in bundle.fingerprints if key not in done]
    for first in range(0, len(keys), _TASK_RECORDINGS):
        yield bundle.subset(keys[first : first + _TASK_RECORDINGS])


def _score_task(scorer: Scorer, storage: Storage, bundle: Bundle) -> tuple[list[pa.Table], list[Problem]]:
    subjects = [
        _subject(stretches, rows.start + strongest(stretches.waves[rows]), bundle)
        for stretches in read_bundles(storage, [bundle])
        for rows in stretches.channels()
    ]
    usable, refused = sift(subjects)
    return scorer.score(usable), refused


def _subject(stretches: Stretches, row: int, bundle: Bundle) -> Subject:
    shared = {name: getattr(stretches, name)[row] for name in Subject._fields if hasattr(stretches, name)}
    fingerprint = bundle.fingerprints[stretches.recording_key[row]]
    return Subject(**shared, fingerprint=fingerprint, wave=stretches.waves[row])
