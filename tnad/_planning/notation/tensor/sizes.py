"""A formula meets the shapes of its tensors."""

from functools import lru_cache

from tnad._planning.network import Network, Shape, Shapes
from tnad._planning.notation.caret import error_at
from tnad._planning.notation.tensor.formula import (
    Arithmetic,
    Constant,
    Contraction,
    Node,
    Operand,
    Variable,
    formula_of,
)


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
    return Network(
        inputs=tuple(operand.labels for operand in contraction.operands),
        output=contraction.output,
        sizes=tuple(size for _, (size, _) in sorted(first_seen.items())),
        conj=tuple(operand.conj for operand in contraction.operands),
        tree=contraction.tree,
        names=contraction.names,
    )


@lru_cache(maxsize=1024)
def check_sizes(text: str, shapes: Shapes) -> None:
    """Check every statement, given the shapes of the formula's inputs, before any is run."""
    formula = formula_of(text)
    known = {x.name: shape for x, shape in zip(formula.inputs, shapes, strict=True)}
    for name, node in formula.assignments:
        known[name] = _shape(text, node, known)


def _shape(text: str, node: Node, known: dict[str, Shape]) -> Shape:
    match node:
        case Constant():
            return ()
        case Variable():
            _check_rank(text, node, known[node.name])
            return known[node.name]
        case Contraction():
            shapes = tuple([_shape(text, operand.value, known) for operand in node.operands])
            return read_contraction(node.key, shapes).shape(node.output)
        case Arithmetic():
            shape = _shape(text, node.first, known)
            for step in node.steps:
                # A factor or a divisor is a scalar, and has no sizes to compare.
                sizes = zip(node.names, shape, _shape(text, step.value, known), strict=False)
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
