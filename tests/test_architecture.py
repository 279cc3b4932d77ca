"""Imports follow the layers of docs/architecture.md, those inside functions and those for types included."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import glmx
from glmx.specification import MODEL_OPTIONS

PACKAGE = Path(glmx.__file__).parent
PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


def module_of(name):
    """The module that an imported name comes from. `glmx` itself only hands on names."""
    parts = name.split(".")[1:]
    if parts and parts[0] in glmx._HOMES:
        return glmx._HOMES[parts[0]]
    while parts and not any(
        PACKAGE.joinpath(*parts[:-1], parts[-1] + end).is_file() for end in (".py", "/__init__.py")
    ):
        parts.pop()
    return ".".join(parts)


def names_used(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "glmx":
            yield f"glmx.{node.attr}"


@cache
def imports():
    """Pairs of a module and one that it imports, named without `glmx.`."""
    pairs = set()
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        source = ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")
        names = names_used(ast.parse(file.read_text("utf-8")))
        pairs |= {(source, module_of(name)) for name in names if name.startswith("glmx.")}
    return sorted(pair for pair in pairs if pair[1])


def documented_layers():
    block = re.search(r"```text\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    return {
        name: height for height, line in enumerate(block.splitlines()) for name in re.findall(r"(\w+)(?:/|\.py)", line)
    }


def test_every_place_has_a_layer():
    places = {path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    assert set(documented_layers()) == places - {"__init__"}


def test_imports_go_only_to_earlier_layers():
    layers = documented_layers()
    tops = [(source, target, source.split(".")[0], target.split(".")[0]) for source, target in imports()]
    assert not [f"{source} imports {target}" for source, target, a, b in tops if a != b and layers[b] >= layers[a]]


@pytest.mark.parametrize("package", ["analysis", "bayes", "inference", "plots", "resampling", "simulation", "storage"])
def test_no_cycle_within_a_package(package):
    """Among its files and subpackages. Its `__init__` is left out, since `from package import file` names it."""
    graph = graphlib.TopologicalSorter()
    for pair in imports():
        source, target = (name.split(".")[:2] for name in pair)
        if source[0] == target[0] == package and source != target and len(source) == len(target) == 2:
            graph.add(source[1], target[1])
    assert list(graph.static_order())


def test_a_plain_fit_loads_no_upper_layer():
    script = (
        "import sys, glmx; assert 'numpy' not in sys.modules;"
        "glmx.fit('y ~ x', {'y': [1, 3, 2, 5], 'x': [0, 1, 2, 3]}).params; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    heavy = {f"glmx.{name}" for name in ("bayes", "plots", "resampling", "sas", "simulation", "storage")}
    assert not (heavy | {"matplotlib", "joblib", "glmx.inference.means"}) & set(loaded)


def test_fit_passes_on_every_option_with_its_default():
    options = {name: own.default for name, own in inspect.signature(glmx.fit).parameters.items()}
    fitting = {name: own.default for name, own in inspect.signature(glmx.GLMM.fit).parameters.items() if name != "self"}
    assert options.keys() == {"formula", "data", "family", "link", *MODEL_OPTIONS, *fitting}
    assert fitting.items() <= options.items()
