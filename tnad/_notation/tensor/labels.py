"""Which labels of an expression are open, and whether its terms and its left side agree on them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tnad._notation.caret import error_at
from tnad._notation.tensor.syntax import (
    Call,
    Expression,
    Label,
    Number,
    Product,
    Statement,
    Sum,
    Tensor,
)

Names = tuple[int | str, ...]


def names_of(labels: Iterable[Label]) -> Names:
    return tuple(label.name for label in labels)


def factor_labels(text: str, factor: Expression) -> tuple[Label, ...]:
    """The labels that a factor shows to its product. Those summed in a bracket are its own."""
    return factor.labels if isinstance(factor, Tensor) else open_labels(text, factor)


def open_labels(text: str, expression: Expression) -> tuple[Label, ...]:
    """The labels that are not summed, in the order in which they first appear."""
    match expression:
        case Number():
            return ()
        case Tensor():
            return _unpaired(text, expression.labels)
        case Call():
            for argument in expression.arguments:
                if labels := open_labels(text, argument):
                    message = f"{expression.function} takes scalars, but this has {_listed(labels)}"
                    raise error_at(text, argument.place, message)
            return ()
        case Product():
            for divisor in expression.divisors:
                if labels := open_labels(text, divisor):
                    message = f"a divisor must be a scalar, but this one has {_listed(labels)}"
                    raise error_at(text, divisor.place, message)
            shown = [label for f in expression.factors for label in factor_labels(text, f)]
            return _unpaired(text, shown)
        case Sum():
            first = open_labels(text, expression.terms[0])
            for term in expression.terms[1:]:
                labels = open_labels(text, term)
                if set(names_of(labels)) != set(names_of(first)):
                    raise error_at(
                        text,
                        term.place,
                        f"this term has {_listed(labels)}, but the first has {_listed(first)}; "
                        "the terms of a sum must have the same open labels",
                    )
            return first


def result_labels(text: str, statement: Statement) -> tuple[Label, ...]:
    """The labels of a statement's result: those on its left, which must be open on its right."""
    right = open_labels(text, statement.value)
    if statement.labels is None:
        for name, place in right:
            if not (isinstance(name, int) and name < 0):
                message = f"with [:], open labels must be negative integers, but {name} is open"
                raise error_at(text, place, message)
        return tuple(sorted(right, reverse=True))
    unclaimed = dict(right)
    for name, place in statement.labels:
        if unclaimed.pop(name, None) is None:
            fault = (
                "stands twice on the left"
                if name in names_of(right)
                else f"is not open on the right, which has {_listed(right)}"
            )
            raise error_at(
                text, place, f"label {name} {fault}; for a diagonal or a batch label, use einsum"
            )
    for name, place in unclaimed.items():
        raise error_at(
            text,
            place,
            f"label {name} is open, so it must stand on the left too, as in c[{name}] := ...",
        )
    return statement.labels


def _unpaired(text: str, labels: Sequence[Label]) -> tuple[Label, ...]:
    counts: Counter[int | str] = Counter()
    for name, place in labels:
        counts[name] += 1
        if counts[name] > 2:
            raise error_at(
                text,
                place,
                f"label {name} stands more than twice in one product; "
                "for such a label, use einsum, or ncon with hyper=True",
            )
    return tuple(label for label in labels if counts[label.name] == 1)


def _listed(labels: Sequence[Label]) -> str:
    names = ", ".join(str(label.name) for label in labels)
    return f"open labels [{names}]" if labels else "no open labels"
