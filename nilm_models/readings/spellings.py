"""One name for an appliance that homes' files spell in several ways."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nilm_etl.core.errors import InputError
from nilm_etl.homes import Home
from nilm_models.model.card import name_key


def with_one_spelling(homes: Iterable[Home]) -> Iterator[Home]:
    """Each appliance keeps its first. A column's name may join its words, as "dish_washer" does."""
    spellings: dict[str, str] = {}
    for home in homes:
        names = [spellings.setdefault(name_key(re.sub(r"[_.-]", " ", it)), it) for it in home.appliances_w]
        if len(set(names)) < len(names):
            raise InputError(
                f"{home.site} has two columns for one appliance, among {', '.join(home.appliances_w)}: "
                "add them up, or rename one"
            )
        yield replace(home, appliances_w=dict(zip(names, home.appliances_w.values(), strict=True)))
