"""What pyproject.toml promises to installers and type checkers."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / folder for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
DECLARED = [Requirement(line) for line in PROJECT["project"]["dependencies"]]


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def foreign_imports():
    ours = {package.name for package in PACKAGES}
    sources = (path.read_text() for package in PACKAGES for path in package.rglob("*.py"))
    return {name for source in sources for name in imported(source) if name.split(".")[0] not in ours}


def test_every_library_that_we_import_is_declared():
    declared, providers = {canonicalize_name(it.name) for it in DECLARED}, packages_distributions()
    libraries = {name.split(".")[0] for name in foreign_imports()} - sys.stdlib_module_names
    assert {"llvmlite", "numpy"} < libraries
    assert [it for it in libraries if declared.isdisjoint(map(canonicalize_name, providers[it]))] == []


def test_every_dependency_is_a_bounded_range_that_holds_its_pin():
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "infra" / "requirements.txt").read_text(), re.M)
    for requirement in DECLARED:
        assert {clause.operator for clause in requirement.specifier} - {"!="} == {">=", "<"}, requirement
        pinned = [pin for name, pin in pins if canonicalize_name(name) == canonicalize_name(requirement.name)]
        assert pinned and all(pin in requirement.specifier for pin in pinned), (requirement, pinned)


WRONG_CALLS = """
from nilm_etl.signal import analyse
import nilm_etl, nilm_flows, nilm_models, nilm_serving
analyse(1, nonsense=2)
nilm_etl.ingest("a", "b", nonsense=2)
nilm_models.train("a", "b", nonsense=2)
nilm_serving.package("a", nonsense=2)
nilm_flows.run("a", "b", nonsense=2)
"""


def test_a_type_checker_sees_the_public_names(tmp_path):
    (tmp_path / "calls.py").write_text(WRONG_CALLS)
    # Other libraries are left out, as following them is nearly all of mypy's time.
    options = ["--no-site-packages", "--follow-imports=silent", "--cache-dir", tmp_path]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "calls.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    refused = re.findall(r'Unexpected keyword argument "nonsense" for "(\w+)"', done.stdout)
    assert refused == ["analyse", "ingest", "train", "package", "run"], done.stdout + done.stderr
    assert all((package / "py.typed").exists() for package in PACKAGES)
