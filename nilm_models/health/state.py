"""A site's judged days, in a file a month. They can be worked out again from its measurements."""

from collections.abc import Iterator
from datetime import date
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import site_folder
from nilm_etl.parsing.dates import ONE_DAY
from nilm_models.health.corrections import SpanS
from nilm_models.health.measurements import as_time
from nilm_models.health.records import SiteDay
from nilm_models.health.sensor.tracks import UNDATED

_PREFIX = "state-health-"
_DAYS = TypeAdapter(list[SiteDay])


class DamagedStateError(Exception):
    pass


def month_of(day: date) -> str:
    """As the lake's tables are divided, where what has no date goes with the start of 1970."""
    return "1970-01" if day == UNDATED else day.isoformat()[:7]


class JudgedDays:
    """Reads only the months that it is asked about, and writes nothing until `save`."""

    def __init__(self, storage: Storage, site: str | None) -> None:
        self._folder = storage.folder(site_folder(site))
        self._loaded: dict[str, dict[date, SiteDay]] = {}
        self._changed: set[str] = set()
        self.is_forgotten = False

    @cached_property
    def months(self) -> set[str]:
        names = (name.removesuffix(".json") for name in self._folder.children(""))
        return {name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)}

    def get(self, day: date) -> SiteDay | None:
        return self._month(month_of(day)).get(day)

    def put(self, day: date, judged: SiteDay | None) -> None:
        days = self._month(month_of(day))
        days.pop(day, None)
        days.update({day: judged} if judged else {})
        self.months.add(month_of(day))
        self._changed.add(month_of(day))

    def before(self, day: date) -> SiteDay | None:
        """The latest with a date, before this one."""
        for month in sorted((it for it in self.months if it <= month_of(day)), reverse=True):
            if earlier := [it for it in self._month(month) if UNDATED < it < day]:
                return self.get(max(earlier))
        return None

    def since(self, day: date) -> Iterator[SiteDay]:
        for month in sorted(it for it in self.months if day == UNDATED or it >= month_of(day)):
            yield from (judged for it, judged in sorted(self._month(month).items()) if it >= day)

    def within(self, span_s: SpanS) -> Iterator[SiteDay]:
        first, last = (as_time(at).date() for at in span_s)
        for judged in self.since(first - ONE_DAY):
            if judged.day > last + ONE_DAY:
                return
            if judged.span_s[0] < span_s[1] and span_s[0] < judged.span_s[1]:
                yield judged

    def forget(self) -> None:
        self._loaded, self._changed = {month: {} for month in self.months}, set(self.months)
        self.is_forgotten = True

    def save(self, health_months: set[str]) -> None:
        """Each month of the health table gets a file, even if empty, so that the loss of either shows.

        The newest go first: after a kill, an older day then still differs, and its effects are traced again.
        """
        for month in sorted(self._changed | (health_months ^ self.months), reverse=True):
            days = [judged for _, judged in sorted(self._month(month).items())]
            if days or month in health_months:
                self._folder.write(f"{_PREFIX}{month}.json", _DAYS.dump_json(days))
            else:
                self._folder.remove(f"{_PREFIX}{month}.json")

    def _month(self, month: str) -> dict[date, SiteDay]:
        if month not in self._loaded:
            content = self._folder.read(f"{_PREFIX}{month}.json") if month in self.months else b"[]"
            try:
                self._loaded[month] = {judged.day: judged for judged in _DAYS.validate_json(content)}
            except ValidationError as error:
                raise DamagedStateError(month) from error
        return self._loaded[month]
