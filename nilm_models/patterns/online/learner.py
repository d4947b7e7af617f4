"""One step of online learning, and the memory that it hands to the next, whose size is bounded."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nilm_models.patterns.methods import Method
from nilm_models.patterns.methods.centres import sample_columns, settle, spread_sample
from nilm_models.patterns.online.levels import merge_noise
from nilm_models.patterns.online.lineage import Lineage, Side, nearest_centre, trace
from nilm_models.patterns.online.scaling import Range, as_columns

RECENT_READINGS = 1024
_DORMANT_PATTERNS = 64  # remembered, so that one that comes back gets its number
_HOLDING_PASSES = 20  # of k-means, which nearly always settles sooner


class Transition(NamedTuple):
    """`other` is the pattern that this one merged into or split from. `returned`: it was seen before.

    `before` and `after` are the two centres, in real units, whose difference explains the transition.
    """

    kind: Literal["emerge", "merge", "split", "drift", "fade"]
    pattern: int
    other: int | None
    returned: bool
    before: list[float]
    after: list[float]


class Memory(NamedTuple):
    """All in real units, so that nothing goes stale when the range widens."""

    low: np.ndarray
    high: np.ndarray
    classes: np.ndarray  # the method's own, which may include some that are out of use
    counts: np.ndarray
    ids: np.ndarray  # of the patterns: the classes in use
    centres: np.ndarray
    anchors: np.ndarray  # where each pattern was at its last transition, so that slow drift adds up
    dormant_ids: np.ndarray
    dormant_centres: np.ndarray
    next_id: np.ndarray
    recent: np.ndarray  # a sample of the last batch, (loads, readings)
    recent_labels: np.ndarray

    @classmethod
    def empty(cls, loads: int) -> "Memory":
        unseen, rows, ids = Range.empty(loads), np.empty((0, loads)), np.empty(0, np.int64)
        return cls(
            unseen.low, unseen.high, rows, np.empty(0), ids, rows, rows, ids, rows, np.array(1), rows.T, ids
        )

    @property
    def range(self) -> Range:
        return Range.between(self.low, self.high)

    def label(self, method: Method, rows: np.ndarray) -> np.ndarray:
        """Each row's position in `ids` and `centres`."""
        seen = self.range
        return method.label(seen.scale_columns(as_columns(rows)), seen.scale(self.centres))


@dataclass(frozen=True)
class LearntBatch:
    memory: Memory
    labels: np.ndarray  # positions in the memory's `ids` and `centres`
    transitions: list[Transition]
    opened: int


def learn(
    method: Method,
    memory: Memory,
    rows: np.ndarray,
    *,
    window: int,
    shared_scale: bool,
    scheduled: np.ndarray,
) -> LearntBatch:
    """Learn a batch. One shorter than `window` is judged together with the readings just before it.

    `scheduled` marks the loads that are known to be more than noise, even where they vary smoothly.
    """
    columns, seen, scaled = _prepare(memory, rows, window, shared_scale)
    found = method.cluster(scaled, seen.scale(memory.classes), memory.counts)
    if not method.as_published:
        found = merge_noise(found, scaled, seen, scheduled)
    centres, labels = found.centres, found.labels
    if np.count_nonzero(sizes := np.bincount(labels, minlength=len(centres))) < len(centres):
        in_use = sizes > 0
        centres, labels = centres[in_use], (in_use.cumsum(dtype=np.int32) - 1)[labels]
    new = Side.of(
        sample_columns(scaled, RECENT_READINGS), centres, labels[spread_sample(len(labels), RECENT_READINGS)]
    )
    named, transitions = _name(method, memory, seen, new)
    following = named._replace(
        low=seen.low,
        high=seen.high,
        classes=seen.unscale(found.centres),
        counts=found.counts,
        recent=sample_columns(columns, RECENT_READINGS),
        recent_labels=new.labels,
    )
    return LearntBatch(following, labels[-len(rows) :], transitions, found.opened)


def hold(method: Method, memory: Memory, rows: np.ndarray, *, window: int, shared_scale: bool) -> LearntBatch:
    """Fit the known patterns to a batch in which nothing changed. None begins or ends."""
    columns, seen, scaled = _prepare(memory, rows, window, shared_scale)
    if method.as_published:
        labels = method.label(scaled, seen.scale(memory.centres))
    else:
        centres, labels, counts, _ = settle(scaled, seen.scale(memory.centres), _HOLDING_PASSES)
        memory = memory._replace(centres=seen.unscale(centres), classes=seen.unscale(centres), counts=counts)
    following = memory._replace(
        low=seen.low,
        high=seen.high,
        recent=sample_columns(columns, RECENT_READINGS),
        recent_labels=labels[spread_sample(len(labels), RECENT_READINGS)],
    )
    return LearntBatch(following, labels[-len(rows) :], [], 0)


def _prepare(
    memory: Memory, rows: np.ndarray, window: int, shared_scale: bool
) -> tuple[np.ndarray, Range, np.ndarray]:
    """The readings to judge, the range that holds them, and the readings scaled to it."""
    columns = as_columns(rows)
    if len(rows) < window:
        earlier = max(window, len(memory.recent_labels)) - len(rows)
        columns = np.ascontiguousarray(np.hstack([memory.recent[:, -earlier:], columns]))
    seen = memory.range.widened(columns, shared=shared_scale)
    return columns, seen, seen.scale_columns(columns)


def _name(method: Method, memory: Memory, seen: Range, new: Side) -> tuple[Memory, list[Transition]]:
    """Give the new clusters their identities."""
    centres = seen.unscale(new.centres)
    if not len(memory.ids):
        ids = 1 + new.centres.sum(axis=1).argsort().argsort()  # the lowest load is pattern 1
        return memory._replace(ids=ids, centres=centres, anchors=centres, next_id=np.array(len(ids) + 1)), []
    old = Side.of(seen.scale_columns(memory.recent), seen.scale(memory.centres), memory.recent_labels)
    lineage = trace(method, old, new)
    anchors, drifts = _drifts(memory, seen, new, lineage, centres)
    if len(lineage.continues) == len(memory.ids) == len(centres):  # most batches: none began or ended
        ids = memory.ids[[lineage.continues[cluster] for cluster in range(len(centres))]]
        return memory._replace(ids=ids, centres=centres, anchors=anchors), drifts
    ids = _identities(memory, seen, new, lineage)
    ended = [cluster for cluster in range(len(memory.ids)) if cluster not in lineage.continues.values()]
    asleep = (memory.dormant_ids[:, None] != ids).all(axis=1)
    named = memory._replace(
        ids=ids,
        centres=centres,
        anchors=anchors,
        dormant_ids=np.concatenate([memory.dormant_ids[asleep], memory.ids[ended]])[-_DORMANT_PATTERNS:],
        dormant_centres=np.vstack([memory.dormant_centres[asleep], memory.centres[ended]])[
            -_DORMANT_PATTERNS:
        ],
        next_id=np.array(max(int(memory.next_id), ids.max() + 1)),
    )
    begun = [cluster for cluster in range(len(ids)) if cluster not in lineage.continues]
    return named, [
        *(_beginning(cluster, memory, named, new, old, lineage) for cluster in begun),
        *(_ending(cluster, memory, named, new, old, lineage) for cluster in ended),
        *drifts,
    ]


def _identities(memory: Memory, seen: Range, new: Side, lineage: Lineage) -> np.ndarray:
    """A cluster keeps its pattern's number, or takes back that of a pattern which lay within its radius."""
    ids, next_id = np.zeros(len(new.centres), np.int64), int(memory.next_id)
    dormant = seen.scale(memory.dormant_centres)
    for cluster, centre in enumerate(new.centres):
        if cluster in lineage.continues:
            ids[cluster] = memory.ids[lineage.continues[cluster]]
            continue
        gaps = np.sqrt(((dormant - centre) ** 2).sum(axis=1))
        if len(gaps) and gaps.min() <= max(new.radii[cluster], 1e-9):
            ids[cluster], dormant[gaps.argmin()] = memory.dormant_ids[gaps.argmin()], np.inf
        else:
            ids[cluster], next_id = next_id, next_id + 1
    return ids


def _drifts(
    memory: Memory, seen: Range, new: Side, lineage: Lineage, centres: np.ndarray
) -> tuple[np.ndarray, list[Transition]]:
    anchors, drifts = centres.copy(), []
    scaled_anchors = seen.scale(memory.anchors)
    for cluster, former in sorted(lineage.continues.items()):
        if cluster in lineage.merged_into.values() or former in lineage.split_from.values():
            continue  # its move is that merge or split
        anchor = memory.anchors[former]
        if new.has_drifted(cluster, scaled_anchors[former]):
            pattern = int(memory.ids[former])
            drifts.append(
                Transition("drift", pattern, None, False, anchor.tolist(), centres[cluster].tolist())
            )
        else:
            anchors[cluster] = anchor
    return anchors, drifts


def _beginning(
    cluster: int, memory: Memory, named: Memory, new: Side, old: Side, lineage: Lineage
) -> Transition:
    pattern, parent = int(named.ids[cluster]), lineage.split_from.get(cluster)
    nearest = nearest_centre(old, new.centres[cluster]) if parent is None else parent
    return Transition(
        "emerge" if parent is None else "split",
        pattern,
        None if parent is None else int(memory.ids[parent]),
        pattern < int(memory.next_id),
        memory.centres[nearest].tolist(),
        named.centres[cluster].tolist(),
    )


def _ending(
    cluster: int, memory: Memory, named: Memory, new: Side, old: Side, lineage: Lineage
) -> Transition:
    heir = lineage.merged_into.get(cluster)
    nearest = nearest_centre(new, old.centres[cluster]) if heir is None else heir
    return Transition(
        "fade" if heir is None else "merge",
        int(memory.ids[cluster]),
        None if heir is None else int(named.ids[heir]),
        False,
        memory.centres[cluster].tolist(),
        named.centres[nearest].tolist(),
    )
