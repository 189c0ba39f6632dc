"""Nested lists, tuples and dicts, and objects with `get_params`, as flat lists of leaves."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from tnad._blocks.checks import structure_fault
from tnad._blocks.structure import BlockSparse

Tree = Any

_CONTAINERS = list, tuple, dict, type(None), BlockSparse


class _LeafTypes(dict[type, bool]):
    def __missing__(self, kind: type) -> bool:
        # Block-sparse arrays (symmray) and networks (quimb) give up their arrays by these methods.
        has_params = all(hasattr(kind, name) for name in ("get_params", "set_params", "copy"))
        self[kind] = not (has_params or issubclass(kind, _CONTAINERS))
        return self[kind]


_IS_LEAF = _LeafTypes()


def is_leaf(node: Any) -> bool:
    return _IS_LEAF[type(node)]


def _has_params(node: Any) -> bool:
    return not (is_leaf(node) or isinstance(node, _CONTAINERS))


def leaves(tree: Tree) -> list[Any]:
    """The leaves in order. None is an empty container."""
    if _IS_LEAF[type(tree)]:
        return [tree]
    if not isinstance(tree, (list, tuple)):
        if tree is None:
            return []
        if isinstance(tree, BlockSparse):
            return [tree._data]
        tree = tree.values() if isinstance(tree, dict) else [_whole(tree).get_params()]
    found = []
    for child in tree:
        if _IS_LEAF[type(child)]:
            found.append(child)
        else:
            found += leaves(child)
    return found


def rebuild(template: Tree, new_leaves: Iterable[Any]) -> Tree:
    """A copy of `template` that holds other leaves."""
    return _rebuild(template, iter(new_leaves))


def _rebuild(node: Tree, supply: Iterator[Any]) -> Tree:
    if _IS_LEAF[type(node)]:
        return next(supply)
    if isinstance(node, (list, tuple)):
        children = [_rebuild(child, supply) for child in node]
        return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)
    if isinstance(node, dict):
        rebuilt = node.copy()
        rebuilt.update({key: _rebuild(child, supply) for key, child in node.items()})
        return rebuilt
    if node is None:
        return None
    if isinstance(node, BlockSparse):
        return node._with(next(supply))
    rebuilt = _whole(node)
    rebuilt.set_params(_rebuild(rebuilt.get_params(), supply))
    return rebuilt


def _whole(node: Any) -> Any:
    """A copy whose parameters hold all its data. symmray may defer signs, and omit blocks."""
    node = node.copy()
    if hasattr(node, "apply_to_arrays") and hasattr(node, "tensor_map"):  # a network of such
        node.apply_to_arrays(lambda x: _whole(x) if _has_params(x) else x)
    if hasattr(node, "phase_sync"):
        node.phase_sync(inplace=True)
    if hasattr(node, "fill_missing_blocks") and node.num_blocks:
        node.fill_missing_blocks()
    return node


def structure_key(tree: Tree) -> tuple[Any, ...]:
    """Equal for trees of one structure whose leaves are equal and of one type."""
    if isinstance(tree, list | tuple):
        return type(tree), *map(structure_key, tree)
    if isinstance(tree, dict):
        return type(tree), *map(structure_key, tree.items())
    if isinstance(tree, BlockSparse):
        return tree._structure, tree._data
    return type(tree), pickle.dumps(tree) if _has_params(tree) else tree


def leaves_like(template: Tree, tree: Tree, what: str) -> list[Any]:
    """The parts of `tree` that stand where `template` has leaves, in the template's order."""
    if is_leaf(template):
        return [tree]
    if isinstance(template, BlockSparse) and isinstance(tree, BlockSparse):
        if fault := structure_fault(template._structure, tree._structure):
            raise ValueError(f"{what} has a Tensor unlike the one that is expected: {fault}")
        return [tree._data]
    if _has_params(template) and _has_params(tree):
        return leaves_like(_whole(template).get_params(), _whole(tree).get_params(), what)
    if isinstance(template, dict) and isinstance(tree, dict) and template.keys() == tree.keys():
        pairs = [(child, tree[key]) for key, child in template.items()]
    elif _are_sequences(template, tree) and len(template) == len(tree):
        pairs = list(zip(template, tree, strict=True))
    elif template is None and tree is None:
        pairs = []
    else:
        raise ValueError(f"{what} has {_describe(tree)} where {_describe(template)} is expected")
    return [leaf for pair in pairs for leaf in leaves_like(*pair, what)]


def has_grown(template: Tree, tree: Tree) -> bool:
    """Whether `tree` has something where `template` has None, or a Tensor with other sectors."""
    if isinstance(template, BlockSparse) and isinstance(tree, BlockSparse):
        return template._structure is not tree._structure
    if isinstance(template, dict) and isinstance(tree, dict) and template.keys() == tree.keys():
        return any(has_grown(child, tree[key]) for key, child in template.items())
    if _are_sequences(template, tree) and len(template) == len(tree):
        return any(map(has_grown, template, tree))
    return template is None and tree is not None


def _are_sequences(*nodes: Any) -> bool:
    return all(isinstance(node, list | tuple) for node in nodes)


def _describe(node: Any) -> str:
    if isinstance(node, list | tuple):
        return f"a {type(node).__name__} of length {len(node)}"
    if isinstance(node, dict):
        return f"a dict with keys {list(node)}"
    return "None" if node is None else f"a value of type {type(node).__name__}"
