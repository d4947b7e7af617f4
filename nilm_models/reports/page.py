"""What every report shares: the template environment, and figures as inline images."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("nilm_models.reports"), PackageLoader("nilm_models", "")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def new_figure(width: float = 9.0, height: float = 3.5) -> "Figure":
    """A figure of the given size in inches, free of pyplot's global state."""
    import matplotlib
    from matplotlib.figure import Figure

    # Labels and column names are users' text: a dollar sign in one must not start a formula.
    matplotlib.rcParams["text.parse_math"] = False
    return Figure(figsize=(width, height), layout="constrained")


def data_url(figure: "Figure") -> str:
    """The figure as the `src` of an `img`."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def write_page(path: Path, template: str, **context: Any) -> None:
    """Render a template of `templates/`, which extends `base.html`, with every value escaped."""
    path.write_text(_TEMPLATES.get_template(template).render(**context), encoding="utf-8")
