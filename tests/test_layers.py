"""Imports point one way, and each library's code stays in its folder."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tnad

PACKAGE = Path(__file__).parents[1] / "tnad"
PLANNING = ["_network", "_notation", "_program", "_planner", "_schedule", "_kernel"]
LAYERS = [
    *("_errors", "_config", "_flags", "_cache", "_atomic"),
    *PLANNING,
    *("_blocks", "_backends", "_run", "_api", "numpy", "symmetric", "_files"),
    *("_transforms", "_solvers", "linalg", "_approximate", "_beliefs", "mps"),
]
FOLDERS = {
    "autograd": "numpy",
    "torch": "torch",
    "jax": "jax",
    "jaxlib": "jax",
    "symmray": "other",
    "dask": "other",
    "distributed": "other",
}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


@cache
def nodes_of(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))


def imports_of(module):
    """Those inside functions too."""
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def modules_in(*layers):
    return [module for module in MODULES if module.partition(".")[2].split(".")[0] in layers]


def test_every_module_is_in_a_layer():
    assert set(MODULES) - set(modules_in(*LAYERS)) == {"tnad"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    later = {*modules_in(*LAYERS[LAYERS.index(layer) + 1 :]), *["tnad"] * (layer != "mps")}
    assert not [(x, name) for x in modules_in(layer) for name in imports_of(x) if name in later]


def test_no_imports_form_a_circle():
    graph = {module: set(imports_of(module)) & MODULES.keys() for module in MODULES}
    graph["tnad"].remove("tnad.mps")  # which uses tnad as a program of the user's does
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_mps_uses_only_public_names():
    public = {x.__name__: x.__all__ for x in (tnad, tnad.linalg, tnad.numpy, tnad.symmetric)}
    strays = []
    for module in modules_in("mps"):
        outside = [x for x in imports_of(module) if x in MODULES and x not in modules_in("mps")]
        strays += [x for x in outside if x not in public]
        for node in nodes_of(module):
            if isinstance(node, ast.ImportFrom) and node.module in public:
                strays += [x.name for x in node.names if x.name not in public[node.module]]
            elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
                strays += [node.attr] * (ast.unparse(node.value) != "self")
    assert not strays


def test_planning_imports_no_array_library():
    imported = {name.split(".")[0] for x in modules_in(*PLANNING) for name in imports_of(x)}
    assert not imported & {"numpy", "scipy", "autoray", *FOLDERS}


def test_a_library_is_imported_and_named_only_in_its_folder():
    strays = []
    # One registers the backends, and the other lists versions.
    for module in MODULES.keys() - {"tnad._config", "tnad._api.show_config"}:
        names = [name.split(".")[0] for name in imports_of(module)]
        names += [node.value for node in nodes_of(module) if isinstance(node, ast.Constant)]
        for library in FOLDERS.keys() & names:
            if not module.startswith(f"tnad._backends.{FOLDERS[library]}"):
                strays.append((module, library))
    assert not strays
