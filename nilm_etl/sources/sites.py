"""What a fleet gives in place of a manifest each night: a path pattern, and `sites.csv`, a row a site."""

import posixpath
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.sources.files import File
from nilm_etl.sources.manifest import cell_value, folded, folders_above
from nilm_etl.sources.options import RECORDING_OPTIONS, SourceOptions
from nilm_etl.sources.path_pattern import path_pattern
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree, take_sheets

_ZONE_COLUMNS = ("zone", "tz")  # as users also call the time zone

Cells = dict[str, Any]


class SiteDefaults:
    """Fills in what a recording's manifest or archive leaves blank: from its path, its site, the options."""

    def __init__(self, tree: Tree, options: SourceOptions) -> None:
        """Takes the tables of sites out of the tree. Each speaks for its folder and all below it."""
        self.options = replace(options, path_pattern=None)
        self._pattern = path_pattern(options.path_pattern) if options.path_pattern else None
        self._tables: dict[str, _SiteTable] = {}
        for file in take_sheets(tree, "sites"):
            self._tables[posixpath.dirname(file.path)] = table = _SiteTable(file, options.encoding)
            if table.problem and "/" not in file.path:
                raise InputError(table.problem)
        self._unlisted: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._pattern or self._tables)

    def complete(self, recording: Recording, base: SourceOptions) -> Recording:
        """`base` holds the options that the recording was listed with. What differs from it is its own."""
        own = {name: it for name, it in vars(recording.options).items() if it != getattr(base, name)}
        table = next(
            (self._tables[it] for it in folders_above(recording.file.path) if it in self._tables), None
        )
        try:
            own = self._from_path(recording.file.path, own, table) | own
            options = self.options.overridden(**(self._from_table(table, own) | own))
        except InputError as error:
            options = self.options.overridden(site=own.get("site"))
            return replace(recording, options=options, problem=recording.problem or str(error))
        return replace(recording, options=options)

    def _from_path(self, path: str, own: Cells, table: "_SiteTable | None") -> Cells:
        if self._pattern is None or self._pattern.columns <= own.keys():
            return {}
        readings = self._pattern.readings(path)
        if not readings:
            raise InputError(self._pattern.misfit(path))
        if len(readings) > 1:
            listed = [it for it in readings if table and table.rows_of(it.get("site", ""))]
            if len(listed) != 1:
                one, other = (", ".join(f"{name} {text}" for name, text in it.items()) for it in readings)
                raise InputError(f"the path reads both as {one} and as {other}; list the site in sites.csv")
            return listed[0]
        return readings[0]

    def _from_table(self, table: "_SiteTable | None", own: Cells) -> Cells:
        site = own.get("site", self.options.site)
        if table is not None and table.problem:
            raise InputError(table.problem)
        if table is None:
            return {}
        lacks_scale = any(own.get(name, getattr(self.options, name)) is None for name in table.scales)
        if site is None:
            if lacks_scale:
                raise InputError(
                    f"{table.file.path} gives each site's scales, but nothing names this file's site; "
                    "give --site, or a --path-pattern such as '**/{site}/*'"
                )
            return {}
        if not table.rows_of(site):
            if lacks_scale:
                raise InputError(
                    f"{table.file.path} gives other sites their scales, but has no row for {site}; add one"
                )
            if site not in self._unlisted:
                self._unlisted.add(site)
                log.warning("%s has no row for the site %s", table.file.path, site)
        return table.settings(site, own.get("channel"))


class _SiteTable:
    def __init__(self, file: File, encoding: str | None) -> None:
        self.file, self.problem = file, None
        self._rows: dict[str, list[tuple[int, dict[str, str]]]] = {}
        self.settings = lru_cache(None)(self._settings)
        try:
            sheet = read_sheet(file, (*RECORDING_OPTIONS, *_ZONE_COLUMNS), "site", encoding)
        except InputError as error:
            self.problem = str(error)
            return
        self._decimal_mark = sheet.decimal_mark
        self.scales = {name for _, row in sheet.rows for name in row if name.endswith("_scale")}
        for line, row in sheet.rows:
            for zone in (row.pop(name, "") for name in _ZONE_COLUMNS):
                if "/" in zone or zone == "UTC":  # else it is a zone of the user's own, such as a tariff's
                    row.setdefault("timezone", zone)
            if "site" in row:
                self._rows.setdefault(_as_typed(row["site"]), []).append((line, row))

    def rows_of(self, site: str) -> list[tuple[int, dict[str, str]]]:
        alike = self._rows.get(_as_typed(site), [])
        return [(line, row) for line, row in alike if row["site"] == site] or alike

    def _settings(self, site: str, channel: str | None) -> Cells:
        """A site may have a row for each of its channels, with or without one for the rest."""
        rows = self.rows_of(site)
        if channel is not None and len(rows) > 1:
            general = [(line, row) for line, row in rows if "channel" not in row]
            particular = [(line, row) for line, row in rows if row.get("channel") == channel]
            if not general + particular:
                raise InputError(f"{self.file.path} has no row for channel {channel} of {site}; add one")
            return self._values(general) | self._values(particular)
        return self._values(rows)

    def _values(self, rows: list[tuple[int, dict[str, str]]]) -> Cells:
        if len(rows) > 1:
            raise InputError(
                f"{self.file.path}: lines {rows[0][0]} and {rows[1][0]} are for the same site; keep one"
            )
        line, row = rows[0] if rows else (0, {})
        try:
            values = {name: cell_value(name, text, self._decimal_mark) for name, text in row.items()}
            SourceOptions().overridden(**values)
        except InputError as error:
            raise InputError(f"{self.file.path}, line {line}: {error}") from None
        return values | {"site": None}


def _as_typed(site: str) -> str:
    """People vary a name's case, and spreadsheets drop a number's leading zeros."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", folded(site))
