"""`nilm label`: keep users' labels in the lake, as their sites' answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nilm_etl.batch.problems import list_problems
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted, first_few
from nilm_etl.lake import Lake
from nilm_etl.lake.site_tables import read_months
from nilm_etl.lake.store.writing import write_lake
from nilm_etl.parsing.dates import zone_named
from nilm_models.answers import Answer, read_answers
from nilm_models.answers.editing import Subjects, add_answers
from nilm_models.answers.recordings import store_corrected
from nilm_models.disaggregation.labelling.events import WITHIN_S, Placed
from nilm_models.disaggregation.labelling.labels import Label, owned_labels, read_labels, type_name
from nilm_models.disaggregation.labelling.lookup import LakeIndex
from nilm_models.disaggregation.results import UNKNOWN
from nilm_models.model.card import name_key

_TYPES_SHOWN = 10


@dataclass(frozen=True)
class LabelSummary:
    """What became of some labels. As a string, it is what `nilm label` prints.

    Attributes
    ----------
    added, replaced, withdrawn : list of Answer
        The new answers, the earlier ones that they correct, and those that were taken back.
    unchanged : int
        How many the lake already had.
    new_types : list of str
        Names that were in no label, no answer and none of these sites' runs. A slip of the pen shows here.
    disputes : list of (Answer, Answer)
        Answers of one site that give two names to what looks like one appliance.
    unused : list of str
        Labels that were left out, each with its place and the reason.
    """

    added: list[Answer]
    replaced: list[Answer]
    withdrawn: list[Answer]
    unchanged: int
    new_types: list[str]
    disputes: list[tuple[Answer, Answer]]
    unused: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        sites = counted(len({answer.site for answer in self.added}), "site")
        counts = [f"Stored {counted(len(self.added), 'answer')} for {sites}."]
        counts += [f"They correct {len(self.replaced):,} earlier."] if self.replaced else []
        counts += [f"Withdrew {len(self.withdrawn):,}."] if self.withdrawn else []
        counts += [f"The lake already had {self.unchanged:,}."] if self.unchanged else []
        lines = [" ".join(counts)]
        lines += [f"New to this lake: {first_few(self.new_types, _TYPES_SHOWN)}."] if self.new_types else []
        if self.replaced:
            lines += ["These are replaced:", list_problems([str(answer) for answer in self.replaced])]
        if self.disputes:
            lines += [
                "These look like one appliance, yet have two names. Each keeps its own, and what lies "
                "between them is unknown. If one is wrong, change or withdraw it with `nilm answers`:",
                list_problems([f"{first}\n    and {second}" for first, second in self.disputes]),
            ]
        if self.added or self.withdrawn:
            lines.append(
                "The next `nilm score --lake` and `nilm disaggregate --lake`, with your --model, name those "
                "sites again."
            )
        if self.unused:
            lines += [f"{len(self.unused):,} of the labels not used:", list_problems(self.unused)]
        return "\n".join(lines)


def store_answers(
    tables: Location | Sequence[Location],
    lake: Location,
    *,
    timezone: str | None = None,
    encoding: str | None = None,
    within_s: float = WITHIN_S,
) -> LabelSummary:
    """Keep the labels of tables in a lake, where they correct their own sites' names with no training.

    A label for something that has an answer replaces it, and the label `unknown` withdraws it. One that
    `change_answer` or `withdraw_answers` has overruled is left out, so an old table undoes no correction.

    Parameters
    ----------
    tables : path or URL, or several
        Answered questions, `unknown-events.csv`, a diary, or any table with `site`, `recording` and `label`.
        A column `owns` lists a site's types.
    lake : path or URL
        The lake's folder.
    timezone : str, optional
        Of times that have no offset. Default: each site's own, or UTC.
    encoding : str, optional
        Of tables that are not UTF-8.
    within_s : float
        How many seconds a time that is given to the second may be from its event.

    Returns
    -------
    LabelSummary

    Raises
    ------
    InputError
        If a table cannot be read, or none of its labels fits the lake. Nothing is then stored.
    """
    if timezone:
        zone_named(timezone)
    unused = list[str]()
    labels = [label for table in one_or_many(tables) for label in read_labels(table, encoding, unused)]
    if not (labels or unused):
        raise InputError("the table names nothing: write the appliances in the column `label`, and save it")
    return _store(lake, labels, timezone, within_s, unused)


def set_owned(lake: Location, site: str, types: Sequence[str]) -> LabelSummary:
    """Say which types of appliance a site has, so that its loads get no other name.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    site : str
        The site's name in the lake.
    types : sequence of str
        They replace the site's earlier list. The types that its answers name count too.

    Returns
    -------
    LabelSummary

    Raises
    ------
    InputError
        If the lake has no such site, or no type is given.
    """
    if not (labels := owned_labels("the list", site, types)):
        raise InputError("name at least one type. To be rid of a list, withdraw its answers")
    return _store(lake, labels, None, WITHIN_S, [])


def change_answer(lake: Location, id: str, label: str) -> LabelSummary:
    """Give an answer another name, or put one that is no longer in force back.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    id : str
        From `list_answers`.
    label : str
        The right type.

    Returns
    -------
    LabelSummary

    Raises
    ------
    InputError
        If no answer about a recording or an event has that id, or the label is no type's name.
    """
    if not (name := type_name(label)):
        raise InputError(f"{label!r} is no name for a type of appliance: give one name, such as Kettle")
    storage = Storage.at(lake)
    with write_lake(storage, None):
        index = _index(Lake(storage))
        if not (answer := next((it for it in index.answers if it.id == id), None)):
            raise InputError(f"no answer has the id {id!r}: `nilm answers --lake LAKE --all` lists them")
        if answer.kind == "owns":
            raise InputError(f"{id} is part of a list of what the site owns: give the whole list again")
        return _keep(storage, index, [(Label(id, name), answer.named(name))], by_id=True)


def keep_taught(lake: Location, answers: Iterable[Answer]) -> LabelSummary:
    """What `nilm learn` was taught, so that training from this lake knows it. Erased sites are left out."""
    storage = Storage.at(lake)
    with write_lake(storage, None):
        index = _index(Lake(storage))
        kept = (answer for answer in answers if not index.redirects.is_erased(answer.site))
        own = (replace(answer, site=_site_in(index, answer.site)) for answer in kept)
        return _keep(storage, index, [(Label(answer.subject, answer.label), answer) for answer in own])


def _site_in(index: LakeIndex, site: str | None) -> str | None:
    """The mains of a taught site need not be in the lake."""
    try:
        return site and index.site_named(site)
    except InputError:
        return index.redirects.name_for(site)


def _store(
    lake: Location, labels: list[Label], timezone: str | None, within_s: float, unnamed: list[str]
) -> LabelSummary:
    storage = Storage.at(lake)
    with write_lake(storage, None):
        index = _index(Lake(storage))
        placed, missed = index.place(labels, timezone, within_s)
        placed, overruled = _not_overruled(placed, index.answers)
        placed, contradicted = _agreeing(placed)
        unused = unnamed + missed + overruled + contradicted
        if not placed:
            raise InputError(f"no label can be used in {storage}:\n{list_problems(unused)}")
        return replace(_keep(storage, index, placed), unused=unused)


def _index(lake: Lake) -> LakeIndex:
    return LakeIndex(lake, [answer for log in store_corrected(lake).values() for answer in log])


def _not_overruled(placed: list[Placed], stored: Sequence[Answer]) -> tuple[list[Placed], list[str]]:
    subjects, kept, unused = Subjects(it for it in stored if it.kind != "owns"), [], []
    for label, answer in placed:
        same = [it for it in subjects.like(answer) if name_key(it.label) == name_key(answer.label)]
        if (last := max(same, key=lambda it: it.made, default=None)) and last.is_overruled:
            unused.append(
                f"{label.place}: {last.label} was changed or withdrawn on {last.withdrawn:%Y-%m-%d}. "
                f"If it is right after all, use `nilm answers --change {last.id}`"
            )
        else:
            kept.append((label, answer))
    return kept, unused


def _agreeing(placed: list[Placed]) -> tuple[list[Placed], list[str]]:
    """One label for each subject. Where labels differ, none is taken, as the order of rows means nothing."""
    subjects, labels = Subjects(answer for _, answer in placed), {answer: label for label, answer in placed}
    kept, unused = [], []
    for label, answer in placed:
        alike = subjects.like(answer)
        if rivals := [labels[it] for it in alike if name_key(it.label) != name_key(answer.label)]:
            unused.append(f"{label.place}: {rivals[0].place} calls the same thing {rivals[0].appliance}")
        elif alike[0] is answer:
            kept.append((label, answer))
    return kept, unused


def _keep(storage: Storage, index: LakeIndex, placed: list[Placed], by_id: bool = False) -> LabelSummary:
    spellings = {name_key(name): name for name in reversed(index.types)}
    known, given = len(spellings), []
    for _, answer in placed:
        if answer.label != UNKNOWN:
            name = spellings.setdefault(name_key(answer.label), answer.label)
            given.append(replace(answer, label=name, mains_key=answer.mains_key or index.mains_key(answer)))
    taken_back = [answer for _, answer in placed if answer.label == UNKNOWN]
    changes = add_answers(storage, given, taken_back, by_id=by_id)
    new = {answer.id for answer in changes.added}
    disputes = [
        pair
        for site in dict.fromkeys(answer.site for answer in changes.added)
        for pair in read_answers(storage, site).disputes()
        if pair[1].id in new
    ]
    new_types = _not_in_runs(storage, list(spellings.values())[known:], {answer.site for answer in given})
    return LabelSummary(**vars(changes), new_types=new_types, disputes=disputes)


def _not_in_runs(storage: Storage, names: list[str], sites: set[str | None]) -> list[str]:
    """A model that was trained on another lake has types of its own, and they are no misspellings."""
    for runs in (it for site in sites for it in read_months(storage, "runs", site, columns=["appliance"])):
        seen = set(map(name_key, runs["appliance"].unique().to_pylist()))
        if not (names := [name for name in names if name_key(name) not in seen]):
            break
    return names
