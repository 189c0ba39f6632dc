"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "tnad"
LAYERS = [
    "_errors",
    "_config",
    "_doubts",
    "_planning",
    "_backends",
    "_execution",
    "_conversion",
    "_contraction",
    "numpy",
    "_transforms",
    "linalg",
]
ARRAY_LIBRARIES = {"numpy", "scipy", "torch", "jax", "autograd", "autoray"}


def imports_of(layer):
    files = list((PACKAGE / layer).rglob("*.py")) or [PACKAGE / f"{layer}.py"]
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_module_is_in_a_layer():
    assert {path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py"} == {
        *LAYERS
    }


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for file, name in imports_of(layer):
        assert name[0] != "tnad" or (len(name) > 1 and name[1] in allowed), (file, name)


def test_planning_imports_no_array_library():
    assert not [found for found in imports_of("_planning") if found[1][0] in ARRAY_LIBRARIES]
