"""Statements lowered to what runs: contractions, and elementwise arithmetic between them."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tnad._network.network import Labels, Tree
from tnad._notation.caret import error_at
from tnad._notation.tensor.labels import Names, factor_labels, names_of, result_labels
from tnad._notation.tensor.numbers import apply_to_numbers, combine_numbers, narrowed
from tnad._notation.tensor.references import Reference
from tnad._notation.tensor.syntax import (
    Call,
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
    order: Labels  # in which to sum them, if that is given and no tree is


class Step(NamedTuple):
    operation: str
    value: "Node"
    place: int


class Arithmetic(NamedTuple):
    """`first`, combined with each step's value in turn. Their labels are in one order."""

    first: "Node"
    steps: tuple[Step, ...]
    names: Names


class Function(NamedTuple):
    name: str
    arguments: tuple["Node", ...]
    place: int


Node = Constant | Variable | Contraction | Arithmetic | Function


class Formula(NamedTuple):
    inputs: tuple[Reference, ...]
    names: tuple[str, ...]  # of the inputs
    keywords: tuple[str, ...]  # that they are found by
    # One of each type that takes part in promotion. A division or a function counts as a float.
    numbers: tuple[Scalar, ...]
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
        self.inputs: dict[str, Reference] = {}
        self.assigned: dict[str, dict[str, Reference]] = {}  # by root, and then by name
        self.order: Names = ()
        self.contractions: list[Contraction] = []

    def formula(self, statements: list[Statement]) -> Formula:
        assignments = []
        for statement in statements:
            target, value, place = statement.target, statement.value, statement.place
            self.order = statement.order
            if not target and statement is not statements[-1]:
                raise error_at(self.text, place, "this value is lost; assign it to a name")
            labels = result_labels(self.text, statement)
            if target and statement.sign:
                value = Sum((Tensor(target, labels, False, place), value), (statement.sign,), place)
            node = self.lower(value, names_of(labels))
            if statement is statements[-1] and not _makes_array(node):
                node = self.alone(node, labels, conj=False)
            assignments.append((target.name if target else "", node))
            if target:
                self.assigned.setdefault(target.root, {})[target.name] = target

        inputs, plain = tuple(self.inputs.values()), None
        is_bare = not any(x.selectors for x in inputs)
        if len(statements) == 1 and is_bare and isinstance(node, Contraction):
            names = tuple(x.value.name for x in node.operands if isinstance(x.value, Variable))
            plain = names if len(names) == len(node.operands) else None
        return Formula(
            inputs,
            tuple(self.inputs),
            tuple(name for x in inputs for name in (x.root, *x.counters)),
            tuple(kind(1) for kind in set().union(*[_number_types(x) for _, x in assignments])),
            tuple(assignments),
            tuple(self.contractions),
            plain,
        )

    def lower(self, expression: Expression, output: Names) -> Node:
        """What computes `expression` with its axes in the order `output`."""
        match expression:
            case Number(value, _):
                return Constant(narrowed(value))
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
            case Call(function, arguments, place):
                nodes = tuple([self.lower(argument, ()) for argument in arguments])
                known = [x.value for x in nodes if isinstance(x, Constant)]
                if len(known) < len(nodes):
                    return Function(function, nodes, place)
                return Constant(apply_to_numbers(self.text, place, function, known))

    def variable(self, tensor: Tensor) -> Variable:
        wanted = tensor.reference
        relatives = self.assigned.get(wanted.root, {})
        changed = [x for x in wanted.counters if x in self.assigned]
        changed += [x.name for x in relatives.values() if x.may_overlap(wanted)]
        for name in changed:
            if name != wanted.name:
                message = f"{wanted.name} cannot be looked up once the text has assigned {name}"
                raise error_at(self.text, tensor.place, f"{message}; use separate calls")
        if wanted.name not in relatives:
            self.inputs.setdefault(wanted.name, wanted)
        return Variable(wanted.name, len(tensor.labels), tensor.place)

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
                x, y = first.value, step.value.value
                first = Constant(combine_numbers(self.text, step.place, x, step.operation, y))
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
        summed = range(rank, len(names))
        first = [k for name in self.order for k in summed if names[k] == name]
        order = tuple(dict.fromkeys([*first, *summed])) if first and tree is None else ()
        output = tuple(range(rank))
        self.contractions.append(Contraction(key, tuple(operands), output, tree, names, order))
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


def _number_types(node: Node) -> set[type]:
    found: set[type] = set()
    pending = [node]
    while pending:
        match pending.pop():
            case Constant(value):
                found.add(type(value))
            case Contraction(_, operands):
                pending += [operand.value for operand in operands]
            case Arithmetic(first, steps):
                found.update([float for step in steps if step.operation == "/"])
                pending += [first, *(step.value for step in steps)]
            case Function(_, arguments):
                found.add(float)
                pending += arguments
    return found
