"""Statements lowered to what runs: contractions, and elementwise arithmetic between them."""

import operator
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tnad._planning.network import Labels, Tree
from tnad._planning.notation.caret import error_at
from tnad._planning.notation.tensor.labels import Names, factor_labels, names_of, result_labels
from tnad._planning.notation.tensor.syntax import (
    Expression,
    Label,
    Number,
    Product,
    Scalar,
    Statement,
    Sum,
    Tensor,
    parse,
)

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Constant(NamedTuple):
    value: Scalar


class Variable(NamedTuple):
    name: str
    rank: int
    place: int


class Operand(NamedTuple):
    value: "Node"
    labels: Labels
    places: tuple[int, ...]  # of the labels
    conj: bool


class Contraction(NamedTuple):
    key: tuple[str, int]  # the text, and which of its contractions this is
    operands: tuple[Operand, ...]
    output: Labels
    tree: Tree | None
    names: Names


class Step(NamedTuple):
    operation: str
    value: "Node"
    place: int


class Arithmetic(NamedTuple):
    """`first`, combined with each step's value in turn. Their labels are in one order."""

    first: "Node"
    steps: tuple[Step, ...]
    names: Names


Node = Constant | Variable | Contraction | Arithmetic


class Input(NamedTuple):
    name: str
    keyword: str  # Python turns some letters of a keyword into others, such as ϕ into φ
    place: int


class Formula(NamedTuple):
    inputs: tuple[Input, ...]
    assignments: tuple[tuple[str, Node], ...]
    contractions: tuple[Contraction, ...]
    # If the formula is just one contraction of its inputs: their names, in its order.
    plain: tuple[str, ...] | None


@lru_cache(maxsize=1024)
def formula_of(text: str) -> Formula:
    """`text`, parsed and lowered, with all its labels checked."""
    return _Lowering(text).formula(parse(text))


class _Lowering:
    def __init__(self, text: str) -> None:
        self.text = text
        self.inputs: dict[str, Input] = {}
        self.assigned: set[str] = set()
        self.contractions: list[Contraction] = []

    def formula(self, statements: list[Statement]) -> Formula:
        assignments = []
        for statement in statements:
            target, value, place = statement.target or "", statement.value, statement.place
            if not target and statement is not statements[-1]:
                raise error_at(self.text, place, "this value is lost; assign it to a name")
            labels = result_labels(self.text, statement)
            if statement.sign:
                value = Sum((Tensor(target, labels, False, place), value), (statement.sign,), place)
            node = self.lower(value, names_of(labels))
            if statement is statements[-1] and not _makes_array(node):
                node = self.alone(node, labels, conj=False)
            assignments.append((target, node))
            self.assigned.add(target)

        plain = None
        if len(statements) == 1 and isinstance(node, Contraction):
            names = tuple(x.value.name for x in node.operands if isinstance(x.value, Variable))
            plain = names if len(names) == len(node.operands) else None
        inputs = tuple(self.inputs.values())
        return Formula(inputs, tuple(assignments), tuple(self.contractions), plain)

    def lower(self, expression: Expression, output: Names) -> Node:
        """What computes `expression` with its axes in the order `output`."""
        match expression:
            case Number(value, _):
                return Constant(_narrowed(value))
            case Tensor(_, labels, conj, _) if not conj and names_of(labels) == output:
                return self.variable(expression)
            case Tensor(_, (), _, _):
                return self.alone(self.variable(expression), (), conj=True)
            case Tensor():
                return self.product(Product((expression,), (), expression.place), output)
            case Product():
                return self.product(expression, output)
            case Sum(terms, signs, _):
                first = self.lower(terms[0], output)
                steps = [
                    Step(sign, self.lower(term, output), term.place)
                    for sign, term in zip(signs, terms[1:], strict=True)
                ]
                return self.arithmetic(first, steps, output)

    def variable(self, tensor: Tensor) -> Variable:
        name = tensor.name
        if name not in self.assigned and name not in self.inputs:
            self.inputs[name] = Input(name, unicodedata.normalize("NFKC", name), tensor.place)
        return Variable(name, len(tensor.labels), tensor.place)

    def product(self, product: Product, output: Names) -> Node:
        network = _NetworkBuilder(self, output)
        root = network.add_product(product, {name: k for k, name in enumerate(output)})
        node = self.scalar([f for f in product.factors if not factor_labels(self.text, f)])
        if operands := network.operands:
            # In the network, a coefficient can multiply whichever tensor is smallest.
            if node is not None:
                root = (root, len(operands))
                operands.append(Operand(node, (), (), False))
            tree = _pairs(root, len(operands)) if network.has_brackets else None
            node = self.contraction(operands, len(output), tree, tuple(network.names))
        assert node is not None
        steps = [Step("/", self.lower(divisor, ()), divisor.place) for divisor in product.divisors]
        return self.arithmetic(node, steps, output)

    def scalar(self, factors: list[Expression]) -> Node | None:
        if not factors:
            return None
        steps = [Step("*", self.lower(factor, ()), factor.place) for factor in factors]
        return self.arithmetic(steps[0].value, steps[1:], ())

    def arithmetic(self, first: Node, steps: list[Step], names: Names) -> Node:
        left: list[Step] = []
        for step in steps:
            if step.operation == "/" and step.value == Constant(0):
                raise error_at(self.text, step.place, "this divisor is zero")
            if not left and isinstance(first, Constant) and isinstance(step.value, Constant):
                first = Constant(combine_numbers(self.text, first.value, step, step.value.value))
            else:
                left.append(step)
        return Arithmetic(first, tuple(left), names) if left else first

    def alone(self, node: Node, labels: Sequence[Label], conj: bool) -> Contraction:
        """A network of one tensor, which copies it."""
        places = tuple(label.place for label in labels)
        operand = Operand(node, tuple(range(len(labels))), places, conj)
        return self.contraction([operand], len(labels), None, names_of(labels))

    def contraction(
        self, operands: list[Operand], rank: int, tree: Tree | None, names: Names
    ) -> Contraction:
        key = self.text, len(self.contractions)
        self.contractions.append(Contraction(key, tuple(operands), tuple(range(rank)), tree, names))
        return self.contractions[-1]


_Nested = int | tuple["_Nested", ...]


class _NetworkBuilder:
    """Gathers a product into one network, with those of its brackets that fix the whole order.

    Any other bracket is computed first, on its own, and is one tensor of this network.
    """

    def __init__(self, lowering: _Lowering, output: Names) -> None:
        self.lowering = lowering
        self.names = list(output)
        self.operands: list[Operand] = []
        self.has_brackets = False

    def add_product(self, product: Product, outer: dict[int | str, int]) -> _Nested:
        """Add its factors. `outer` numbers its open labels. Returns its operands, as bracketed."""
        tensors = self.tensors(product)
        counts = Counter(label.name for _, labels in tensors for label in labels)
        summed = [name for name, count in counts.items() if count == 2]
        if all(isinstance(name, int) for name in summed):
            summed.sort()
        numbers = outer | {name: len(self.names) + k for k, name in enumerate(summed)}
        self.names += summed

        nested: list[_Nested] = []
        for factor, labels in tensors:
            if len(tensors) <= 2 and isinstance(factor, Product) and self.is_pair(factor):
                self.has_brackets = True
                nested.append(self.add_product(factor, numbers))
            else:
                nested.append(len(self.operands))
                self.operands.append(self.operand(factor, labels, numbers))
        return nested[0] if len(nested) == 1 else tuple(nested)

    def tensors(self, product: Product) -> list[tuple[Expression, tuple[Label, ...]]]:
        """The factors that are not scalars, with their labels."""
        shown = [(factor, factor_labels(self.lowering.text, factor)) for factor in product.factors]
        return [(factor, labels) for factor, labels in shown if labels]

    def is_pair(self, product: Product) -> bool:
        return not product.divisors and len(product.factors) == len(self.tensors(product)) == 2

    def operand(
        self, factor: Expression, labels: tuple[Label, ...], numbers: dict[int | str, int]
    ) -> Operand:
        numbered = tuple(numbers[label.name] for label in labels)
        places = tuple(label.place for label in labels)
        if isinstance(factor, Tensor):
            return Operand(self.lowering.variable(factor), numbered, places, factor.conj)
        return Operand(self.lowering.lower(factor, names_of(labels)), numbered, places, False)


def _makes_array(node: Node) -> bool:
    """Whether its value is sure to be a new array: neither an input nor a Python number."""
    return isinstance(node, Contraction | Arithmetic) and bool(node.names)


def _pairs(root: _Nested, count: int) -> Tree:
    pairs: list[tuple[int, int]] = []

    def node(nested: _Nested) -> int:
        if isinstance(nested, int):
            return nested
        pairs.append((node(nested[0]), node(nested[1])))
        return count + len(pairs) - 1

    node(root)
    return tuple(pairs)


def combine_numbers(text: str, x: Scalar, step: Step, y: Scalar) -> Scalar:
    """A step between two Python numbers."""
    if step.operation == "/" and y == 0:
        raise error_at(text, step.place, "this divisor is zero")
    return _narrowed(OPERATIONS[step.operation](x, y))


def _narrowed(value: Scalar) -> Scalar:
    # No array library takes an integer of more than 64 bits.
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value
