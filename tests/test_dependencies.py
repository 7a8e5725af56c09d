"""pyproject.toml declares what the source imports, and nothing else."""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = [ROOT / "glbc", *(path.parent for path in ROOT.glob("pkg/*/__init__.py"))]
NOT_THIRD_PARTY = sys.stdlib_module_names | {package.name for package in PACKAGES}


def normalised(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


RUNTIME = set(map(normalised, PROJECT["dependencies"]))
OPTIONAL = {
    normalised(requirement)
    for extra, requirements in PROJECT["optional-dependencies"].items()
    for requirement in requirements
    if extra != "dev"
} - {PROJECT["name"]}


def imported_names(node, guarded=False):
    """Each dotted name imported under a node, and whether an `except ImportError` guards it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, guarded) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((f"{node.module}.{alias.name}", guarded) for alias in node.names)
    caught = [ast.unparse(each.type) for each in getattr(node, "handlers", ()) if each.type]
    for child in ast.iter_child_nodes(node):
        yield from imported_names(
            child, guarded or ("ImportError" in caught and child in node.body)
        )


@pytest.fixture(scope="module")
def providers():
    """The distribution of each installed module.

    It goes by files, since many distributions share the `google` and `opentelemetry` namespaces.
    """
    found = {}
    for distribution in distributions():
        name = normalised(distribution.name)
        for file in distribution.files or ():
            if file.suffix in (".py", ".so"):
                module = ".".join((*file.parent.parts, file.name.partition(".")[0]))
                found[module.removesuffix(".__init__")] = name
    return found


@pytest.fixture(scope="module")
def imports(providers):
    """The files that import each (distribution, guarded). An unknown module stands for itself."""
    found = defaultdict(set)
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for name, guarded in imported_names(ast.parse(path.read_bytes())):
            parts = name.split(".")
            if parts[0] not in NOT_THIRD_PARTY:
                prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
                provider = next((providers[each] for each in prefixes if each in providers), name)
                found[provider, guarded].add(str(path.relative_to(ROOT)))
    return found


def test_every_import_is_a_dependency_or_is_guarded_and_in_an_extra(imports):
    undeclared = {
        name: files
        for (name, guarded), files in imports.items()
        if name not in (RUNTIME | OPTIONAL if guarded else RUNTIME)
    }
    assert undeclared == {}


def test_every_dependency_is_imported(imports):
    assert (RUNTIME | OPTIONAL) - {name for name, _ in imports} == set()
