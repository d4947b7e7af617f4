"""Having the workers read one round of recordings."""

from collections.abc import Iterable, Iterator
from functools import partial
from time import sleep

from nilm_etl.batch import plan
from nilm_etl.batch.blocks import RETRY_PAUSES_S, Share
from nilm_etl.lake.ingestion.deliveries import Delivery
from nilm_etl.lake.ingestion.extraction import Hints, Outcome, Task, crashed, extract
from nilm_etl.lake.store.writing import LakeWriter
from nilm_etl.signal.columns import CycleCount
from nilm_etl.sources import Recording

_NO_HINTS = Hints()


class Round:
    """The workers begin as soon as it is made, so they can read it while the round before is committed."""

    def __init__(
        self, writer: LakeWriter, source: str, cycles: CycleCount, deliveries: list[Delivery], is_last: bool
    ) -> None:
        self.deliveries, self._writer = deliveries, writer
        self._work = partial(extract, writer.storage, source, cycles)
        self._recordings = [delivery.recording for delivery in deliveries]
        self._hints = {delivery.recording.id: delivery.hints for delivery in deliveries if delivery.earlier}
        self._first_try = self._start(self._recordings, singly=False, taper=is_last)

    def outcomes(self) -> dict[str, Outcome]:
        """By recording id. Reads again where the storage failed, or a probe's polarity was guessed wrong."""
        outcomes, pauses_s = _joined(self._first_try), list(RETRY_PAUSES_S)
        while True:
            unread = [it for it in self._recordings if _is_unread(outcomes[it.id])]
            misread = [it for it in self._recordings if self._is_misread(it, outcomes[it.id])]
            for recording in misread:
                known = outcomes[recording.id].polarity.reversed_channels
                self._hints[recording.id] = self._hints_for(recording)._replace(reversed_channels=known)
            if misread:
                outcomes |= _joined(self._start(misread, singly=False))
            elif unread and pauses_s:
                sleep(pauses_s.pop(0))
                outcomes |= _joined(self._start(unread, singly=True))
            else:
                return outcomes

    def _start(
        self, recordings: list[Recording], *, singly: bool, taper: bool = True
    ) -> Iterator[tuple[Share, Outcome]]:
        """Second tries go `singly`, so that a recording that crashes its worker takes no other with it."""
        by_site = sorted(recordings, key=lambda recording: recording.site or "")
        planned = (
            [[Share(recording)] for recording in by_site] if singly else plan.tasks(by_site, taper=taper)
        )
        tasks = [Task(self._writer.new_name(), shares, self._hints_of(shares)) for shares in planned]
        receipts = self._writer.session.map(
            self._work,
            tasks,
            "Ingesting, tasks",
            brief=plan.is_brief(recordings),
            small=plan.is_small(recordings),
            if_killed=crashed,
        )

        def results() -> Iterator[tuple[Share, Outcome]]:
            for (parts, outcomes), task in zip(receipts, tasks, strict=True):
                self._writer.add_parts(parts)
                yield from zip(task.shares, outcomes, strict=True)

        return results()

    def _hints_of(self, shares: list[Share]) -> dict[str, Hints]:
        return {name: self._hints[name] for share in shares if (name := share.recording.id) in self._hints}

    def _hints_for(self, recording: Recording) -> Hints:
        return self._hints.get(recording.id, _NO_HINTS)

    def _is_misread(self, recording: Recording, outcome: Outcome) -> bool:
        is_guess = self._hints_for(recording).reversed_channels is None
        return outcome.failure is None and is_guess and not outcome.polarity.was_right


def _is_unread(outcome: Outcome) -> bool:
    return outcome.failure is not None and not outcome.failure.lasting


def _joined(results: Iterable[tuple[Share, Outcome]]) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for share, outcome in results:
        if outcomes.setdefault(share.recording.id, outcome) is not outcome:
            outcomes[share.recording.id].include(outcome)
    return outcomes
