import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.models.fleet.made_up import three_sites

MANUAL = Path(__file__).parents[3] / "docs" / "fleet.md"


@pytest.fixture(scope="session")
def manual():
    """The manual's examples in one language."""
    return lambda language: re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="session")
def fleet(tmp_path_factory, manual):
    folder = tmp_path_factory.mktemp("fleet")
    energy, health = three_sites(folder)
    (folder / "tariff.csv").write_text(manual("csv")[0])
    return SimpleNamespace(
        folder=folder, lake=folder / "lake", tariff=folder / "tariff.csv", energy=energy, health=health
    )
