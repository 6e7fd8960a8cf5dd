"""pyproject.toml against what the product imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.conftest import ROOT

OPTIONAL = {"fla", "kernels"}  # Each is imported only where it is installed.
IN_ENGINE = "in_engine"  # This folder runs in an engine's interpreter, with the engine's packages.


def normalised(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_the_declared_dependencies_are_the_imported_ones():
    files = [path for folder in ("dflash_core", "app", "pages") for path in (ROOT / folder).rglob("*.py")]
    nodes = [node for path in files if IN_ENGINE not in path.parts for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    outside = {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "dflash_core", "dflash_lens"}
    providers = packages_distributions()
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {normalised(providers[name][0]) for name in outside - OPTIONAL} == set(map(normalised, declared))
