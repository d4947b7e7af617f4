"""Takes a recording's site, channel and start from its path, as in `{site}/{time:%Y%m%d-%H%M%S}.flac`."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from nilm_etl.core.errors import InputError

_TEXT_FIELDS = ("site", "channel", "label", "kind")
_TIME_FIELDS = ("time", "start_time", "utc")
_TOKEN = re.compile(r"\{(?P<field>[^{}:]*)(?::(?P<format>[^{}]*))?\}|\*\*/|\*+|.", re.DOTALL)
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S"}
_DIRECTIVES = {
    **dict.fromkeys("ymdHIMS", r"\d\d"),
    **dict.fromkeys("bB", r"[A-Za-z]{3,9}"),
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "p": "[AaPp][Mm]",
    "z": r"Z|[-+]\d\d:?\d\d",
    "s": r"\d{9,10}(?:\.\d+)?",
}
_MAY_BE_SHORT = "mdHI"  # between separators, as in 2024/3/4
_WHOLE_DATE = re.compile(r"(?=.*[Yy])(?=.*j|.*d)(?=.*[jmbB])|.*s")


class PathPattern:
    """A pattern with a slash must fit the whole path within the source, and one without, the file's name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._groups: list[str] = []
        self._is_utc = bool(re.search(r"\{utc\b|%[STMHf]\}?Z(?![a-z])", text))
        pattern = unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")
        body = "".join(self._translate(token) for token in _TOKEN.finditer(pattern))
        body = body if "/" in pattern else f"(?:.*/)?{body}"
        # Where the shortest and the longest reading of the names agree, there is only one.
        shortest = re.sub(r"\[\^/\][+*]|(?<!\\)\.\*", r"\g<0>?", body)
        self._readings = [re.compile(it, re.IGNORECASE) for it in (shortest, body)]
        self._directives = [name for name in self._groups if name.startswith("_")]
        self.columns = {name if name in _TEXT_FIELDS else "start_time" for name in self._groups}
        self._check()

    def readings(self, path: str) -> list[dict[str, str]]:
        """The manifest's cells that the path gives: no reading if it does not fit, and two if in doubt."""
        path = unicodedata.normalize("NFC", path)
        found = [match.groupdict() for it in self._readings if (match := it.fullmatch(path))]
        try:
            return [self._cells(groups) for groups in found[: 1 + (found[:1] != found[1:])]]
        except ValueError:  # such as month 13
            return []

    def misfit(self, path: str) -> str:
        """Why a path has no reading. A pattern is most often wrong in the folders that it starts with."""
        parts = self.text.replace("\\", "/").split("/")
        for other in (f"**/{self.text}", *("/".join(parts[at:]) for at in range(1, len(parts)))):
            with suppress(InputError):
                if (pattern := path_pattern(other)).columns == self.columns and pattern.readings(path):
                    return f"the path does not fit the pattern {self.text}, but would fit {other}"
        return f"the path does not fit the pattern {self.text}; mend the pattern, or move the file away"

    def _cells(self, groups: dict[str, str]) -> dict[str, str]:
        cells = {name: groups[name] for name in _TEXT_FIELDS if name in groups}
        if "kind" in cells:
            cells["kind"] = cells["kind"].lower()
        if "time" in groups:
            cells["start_time"] = groups["time"]
        elif "_s" in groups:
            cells["start_time"] = groups["_s"]
        elif self._directives:
            cells["start_time"] = self._start(groups).isoformat()
        return cells

    def _start(self, groups: dict[str, str]) -> datetime:
        written = " ".join(groups[name] for name in self._directives)
        start = datetime.strptime(written, " ".join(f"%{_letter(name)}" for name in self._directives))
        return start.replace(tzinfo=UTC) if self._is_utc and start.tzinfo is None else start

    def _translate(self, token: re.Match[str]) -> str:
        field, time_format = token["field"], token["format"]
        if field is None:
            if token[0] in "{}":
                raise self._refusal("a brace is not closed or not opened")
            return {"*": "[^/]*", "**": ".*", "**/": "(?:.*/)?"}.get(token[0]) or re.escape(token[0])
        if field in _TIME_FIELDS and time_format:
            return "".join(self._time_parts(time_format))
        if field in (*_TEXT_FIELDS, "time", "start_time") and not time_format:
            return self._group("time" if field in _TIME_FIELDS else field, "[^/]+")
        raise self._refusal(
            f"{token[0]} is none of {{site}}, {{channel}}, {{label}}, {{kind}}, {{time}}, {{time:FORMAT}} "
            "and {utc:FORMAT}. Write * for a part that means nothing"
        )

    def _time_parts(self, time_format: str) -> Iterator[str]:
        spelled_out = re.sub("%[FT]", lambda found: _SHORTHANDS[found[0]], time_format)
        parts = re.findall("%.|.", spelled_out)
        for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
            if not part.startswith("%"):
                yield re.escape(part)
            elif part[1:] not in _DIRECTIVES:
                raise self._refusal(f"{part} is none of %{' %'.join(sorted(_DIRECTIVES))}")
            else:
                may_be_short = part[1] in _MAY_BE_SHORT and "%" not in before + after
                yield self._group(f"_{part[1]}", _DIRECTIVES[part[1]] + "?" * may_be_short)

    def _group(self, name: str, expression: str) -> str:
        """A part that the pattern names twice must be the same in both places."""
        if name in self._groups:
            return f"(?P={name})"
        self._groups.append(name)
        return f"(?P<{name}>{expression})"

    def _check(self) -> None:
        letters = "".join(map(_letter, self._directives))
        if not self._groups:
            raise self._refusal("it names nothing; write it like {site}/{time:%Y%m%d-%H%M%S}.flac")
        if letters and not _WHOLE_DATE.match(letters):
            raise self._refusal("its time needs a year, a month (%m) and a day")
        if "I" in letters and "p" not in letters:
            raise self._refusal("%I needs %p; write %H for a 24-hour clock")

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"the path pattern {self.text!r} cannot be used: {cause}")


def _letter(group: str) -> str:
    return group.removeprefix("_")


path_pattern = lru_cache(16)(PathPattern)
