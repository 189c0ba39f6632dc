"""A formula meets the shapes of its tensors."""

from dataclasses import replace
from functools import lru_cache

from tnad._network.network import Network, Shape, Shapes
from tnad._network.tree import tree_from_order
from tnad._notation.caret import error_at
from tnad._notation.tensor.formula import (
    Arithmetic,
    Constant,
    Contraction,
    Function,
    Node,
    Operand,
    Variable,
    formula_of,
)

_Found = dict[tuple[str, int], Shapes]  # by the contraction's key


def read_contraction(key: tuple[str, int], shapes: Shapes) -> Network:
    """The network of one of a text's contractions, for operands of these shapes."""
    text, index = key
    contraction = formula_of(text).contractions[index]
    first_seen: dict[int, tuple[int, str]] = {}
    for operand, shape in zip(contraction.operands, shapes, strict=True):
        if isinstance(operand.value, Variable):
            _check_rank(text, operand.value, shape)
        for axis, (label, size) in enumerate(zip(operand.labels, shape, strict=True)):
            here = f"{_axis_name(operand, axis)} (size {size})"
            known, there = first_seen.setdefault(label, (size, here))
            if size != known:
                raise error_at(
                    text,
                    operand.places[axis],
                    f"label {contraction.names[label]} joins {there} to {here}; "
                    "the sizes must be equal",
                )
    network = Network(
        inputs=tuple(operand.labels for operand in contraction.operands),
        output=contraction.output,
        sizes=tuple(size for _, (size, _) in sorted(first_seen.items())),
        conj=tuple(operand.conj for operand in contraction.operands),
        tree=contraction.tree,
        names=contraction.names,
    )
    if contraction.order:
        return replace(network, tree=tree_from_order(network, contraction.order))
    return network


@lru_cache(maxsize=1024)
def contraction_shapes(text: str, shapes: Shapes) -> _Found:
    """Those of each contraction's operands, given those of the inputs. It checks all sizes."""
    formula = formula_of(text)
    known = dict(zip(formula.names, shapes, strict=True))
    found: _Found = {}
    for name, node in formula.assignments:
        known[name] = _shape(text, node, known, found)
    return found


def _shape(text: str, node: Node, known: dict[str, Shape], found: _Found) -> Shape:
    match node:
        case Constant():
            return ()
        case Function():
            for argument in node.arguments:
                _shape(text, argument, known, found)
            return ()
        case Variable():
            _check_rank(text, node, known[node.name])
            return known[node.name]
        case Contraction():
            found[node.key] = tuple([_shape(text, x.value, known, found) for x in node.operands])
            return read_contraction(node.key, found[node.key]).shape(node.output)
        case Arithmetic():
            shape = _shape(text, node.first, known, found)
            for step in node.steps:
                # A factor or a divisor is a scalar, and has no sizes to compare.
                sizes = zip(node.names, shape, _shape(text, step.value, known, found), strict=False)
                for name, expected, size in sizes:
                    if size != expected:
                        raise error_at(
                            text,
                            step.place,
                            f"label {name} has size {size} in this term, but size {expected} "
                            "in the first; the sizes must be equal",
                        )
            return shape


def _check_rank(text: str, variable: Variable, shape: Shape) -> None:
    if len(shape) != variable.rank:
        raise error_at(
            text,
            variable.place,
            f"{variable.name} has shape {shape}, so it needs {len(shape)} labels, "
            f"but it has {variable.rank}",
        )


def _axis_name(operand: Operand, axis: int) -> str:
    value = operand.value
    return f"axis {axis} of {value.name}" if isinstance(value, Variable) else "a bracket's axis"
