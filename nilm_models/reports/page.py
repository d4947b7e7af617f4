"""The frame of every report: a page that needs no network, in which every value is escaped."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import IO, Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage, writing
from nilm_etl.core.wording import counted
from nilm_models.reports import wording
from nilm_models.reports.packing import pack

SCRIPT_NAME = "report-charts.js"

_SCRIPT_START = "// Draws the charts and tables of nilm's reports.\n"
_PLAIN_ROWS = 1000  # of a long table; more would slow the browser down, so the rest is packed
_LONG_TABLE = Markup('<div class="long" data-noun="{}" data-rows="{}">{}</div>')


def write_page(location: Location, template: str, *, script_url: str | None = None, **context: Any) -> None:
    """Render a template that extends `base.html`, given by its path within `nilm_models`.

    The page holds its own script, which is 2 MB. Pages of one folder can share it: `write_script` it once,
    and give each the `script_url` that leads there from the page.
    """
    script, allowed = _script()
    page = _TEMPLATES.get_template(template).render(
        script=script, script_url=script_url, allowed_scripts=allowed, **context
    )
    with writing(location) as file:
        file.write(page.encode(errors="replace"))


def write_script(folder: Storage) -> None:
    folder.write(SCRIPT_NAME, _script()[0].encode())


def is_script(file: IO[bytes]) -> bool:
    """Recognises the shared script for `check_folder`."""
    return file.read(len(_SCRIPT_START)) == _SCRIPT_START.encode()


@cache
def _script() -> tuple[Markup, Markup]:
    """Our script with Plotly packed inside it, and the hashes by which a page allows those two alone."""
    from plotly.offline import get_plotlyjs

    plotly = get_plotlyjs()
    ours = [(files(__package__) / "static" / name).read_text("utf-8") for name in ("tables.js", "charts.js")]
    script = "\n".join([f'{_SCRIPT_START}const PLOTLY = "{pack(plotly)}";', *ours])
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (script, plotly))
    return Markup(script), Markup(" ".join(f"'sha256-{digest}'" for digest in hashes))


def _long_table(table: Markup, noun: str) -> Markup:
    """Lets readers search, sort and page a table of one heading row. `noun` says what its rows are."""
    rows = re.findall(r"<tr\b.*?</tr>", table, re.DOTALL)
    plain, rest = "\n".join(rows[: _PLAIN_ROWS + 1]), "".join(rows[_PLAIN_ROWS + 1 :])
    return _LONG_TABLE.format(noun, rest and pack(rest), Markup(f"<table>{plain}</table>"))


def _code(text: str) -> Markup:
    """Shows what stands between backticks as code."""
    return Markup(re.sub("`(.*?)`", r"<code>\1</code>", str(escape(text))))


_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("nilm_models.reports"), PackageLoader("nilm_models", "")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "long_table": _long_table,
    "code": _code,
    "counted": counted,
    "fixed": wording.fixed,
    "share": wording.share,
    "percent": wording.percent,
    "energy": wording.energy,
    "duration": wording.duration,
}
