"""Each class name means one thing, and each public name says how to call it."""

import ast
import importlib
import inspect
import re
from collections import Counter
from enum import Enum
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = [*ROOT.glob("nilm_*"), *ROOT.glob("*/nilm_*/")]


def files(pattern):
    """Each with its package's name."""
    for package in PACKAGES:
        for path in package.rglob(pattern):
            yield path, ".".join(path.parent.relative_to(package.parent).parts)


def exports():
    for stub, name in files("__init__.pyi"):
        package = importlib.import_module(name)
        for line in ast.parse(stub.read_text()).body:
            yield from (getattr(package, alias.name) for alias in line.names)


def undocumented(definition):
    """The parameters that head no entry of the NumPy-style docstring."""
    if inspect.isclass(definition) and issubclass(definition, Exception | Enum):
        return []  # their parameters are Python's
    entries = re.findall(r"^([\w*, ]+?)(?: : .*)?\n {4}\S", inspect.getdoc(definition) or "", re.M)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    public = [name for name in inspect.signature(definition).parameters if not name.startswith("_")]
    return [name for name in public if name not in documented]


def test_no_class_name_is_defined_twice():
    nodes = (node for path, _ in files("*.py") for node in ast.walk(ast.parse(path.read_text())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert {"Lake", "Model", "Bento", "Settings"} < names.keys()
    assert [name for name, count in names.items() if count > 1] == []


def test_every_export_documents_each_of_its_parameters():
    ours = [it for it in exports() if inspect.isfunction(it) or inspect.isclass(it)]
    assert {"ingest", "Compute", "track_patterns", "serve", "run"} < {it.__name__ for it in ours}
    assert {it.__name__: missing for it in ours if (missing := undocumented(it))} == {}
