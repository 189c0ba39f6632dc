"""A recursive-descent parser for the @tensor notation.

statement := [name [labels] ("=" | ":=" | "+=" | "-=")] sum
sum       := product {("+" | "-") product}
product   := factor {("*" | "/") factor}
factor    := {"+" | "-"} (number [atom] | atom)
atom      := name [labels] | ["conj" | "tensorscalar"] "(" sum ")"
labels    := "[" {label [","] | ";"} "]"
"""

import re
from typing import NamedTuple

from tnad._errors import NetworkError
from tnad._planning.notation.caret import error_at

MAX_NESTING = 100

Scalar = int | float | complex


class Label(NamedTuple):
    name: int | str
    place: int


class Number(NamedTuple):
    value: Scalar
    place: int


class Tensor(NamedTuple):
    """A name and its labels. A named scalar has none."""

    name: str
    labels: tuple[Label, ...]
    conj: bool
    place: int


class Product(NamedTuple):
    factors: tuple["Expression", ...]
    divisors: tuple["Expression", ...]
    place: int


class Sum(NamedTuple):
    terms: tuple["Expression", ...]
    signs: tuple[str, ...]  # "+" or "-", before each term but the first
    place: int


Expression = Number | Tensor | Product | Sum


class Statement(NamedTuple):
    target: str | None
    labels: tuple[Label, ...] | None  # None for [:]
    sign: str  # "+" for +=, "-" for -=, otherwise empty
    value: Expression
    place: int


_WORD = r"[^\W\d][\w\u0300-\u036f′″‴]*+"
_BLANK = re.compile(r"(?:[^\S\n]++|#=.*?=#|#(?!=)[^\n]*+)*+", re.DOTALL)
_GAP = re.compile(r"(?:\s++|#=.*?=#|#(?!=)[^\n]*+)*+", re.DOTALL)  # may span lines
_NAME = re.compile(_WORD)
_LABEL = re.compile(rf"(?:(-?[0-9]{{1,18}})|{_WORD}|'\w')['′″‴]*+(?![\w.-])")
_NUMBER = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)((?:im|j)(?![\w\[]))?")
_MACRO = re.compile(r"@tensor(?:opt)?\b(?:\s+(?:opt|contractcheck)\s*=\s*(?:true|false)\b)*")
_BEGIN = re.compile(r"begin\b(?!\[)")
_END = re.compile(r"end\b(?!\[)")
_ASSIGNMENT = re.compile(r"[-+:]?=")
_SIGN = re.compile(r"[-+]")
_TIMES = re.compile(r"[*/]")


def parse(text: str) -> list[Statement]:
    """The statements of `text`, with `conj` pushed down to the tensors and numbers."""
    return _Parser(text).statements()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text.replace("−", "-")
        self.place = 0
        self.depth = 0
        self.conj = False

    def statements(self) -> list[Statement]:
        statements, blocks = [], []
        while self.skip(_GAP) < len(self.text):
            if self.take(";") or self.match(_MACRO):
                continue
            if begin := self.match(_BEGIN):
                blocks.append(begin.start())
            elif end := self.match(_END):
                if not blocks:
                    raise self.error("this 'end' has no 'begin'", end.start())
                blocks.pop()
            else:
                statements.append(self.statement())
                self.skip(_BLANK)
                if self.next() not in ("", "\n", ";") and not _END.match(self.text, self.place):
                    raise self.unexpected("an operator or the end of the statement")
        if blocks:
            raise self.error("this 'begin' has no 'end'", blocks[-1])
        if not statements:
            raise self.unexpected("a statement, such as c[i,k] := a[i,j] * b[j,k]")
        return statements

    def statement(self) -> Statement:
        start = self.place
        if target := self.match(_NAME):
            labels = self.labels() if self.take("[", _BLANK) else ()
            if assignment := self.match(_ASSIGNMENT):
                return Statement(target[0], labels, assignment[0].strip(":="), self.sum(), start)
        self.place = start
        return Statement(None, (), "", self.sum(), start)

    def sum(self) -> Expression:
        start = self.skip(_GAP)
        terms, signs = [self.product()], []
        while sign := self.match(_SIGN):
            signs.append(sign[0])
            terms.append(self.product())
        return Sum(tuple(terms), tuple(signs), start) if signs else terms[0]

    def product(self) -> Expression:
        start = self.skip(_GAP)
        factors = self.factor()
        divisors: list[Expression] = []
        while operator := self.match(_TIMES):
            (factors if operator[0] == "*" else divisors).extend(self.factor())
        if len(factors) == 1 and not divisors:
            return factors[0]
        return Product(tuple(factors), tuple(divisors), start)

    def factor(self) -> list[Expression]:
        parts: list[Expression] = []
        while sign := self.match(_SIGN):
            if sign[0] == "-":
                parts.append(Number(-1, sign.start()))
        if number := self.match(_NUMBER):
            digits, imaginary = number.groups()
            value: Scalar = int(digits) if digits.isdigit() and len(digits) < 20 else float(digits)
            if imaginary:
                value = complex(0, -value if self.conj else value)
            parts.append(Number(value, number.start()))
            # As in Julia, a number multiplies what it touches: 2a[i], 2(a[i] + b[i]).
            if self.next() != "(" and not _NAME.match(self.text, self.place):
                return parts
        return [*parts, self.atom()]

    def atom(self) -> Expression:
        start = self.skip(_GAP)
        name = self.match(_NAME)
        if name is None:
            if not self.take("("):
                raise self.unexpected("a tensor, a number or '('")
            return self.bracket(conj=False)
        if self.take("(", _BLANK):
            if name[0] not in ("conj", "scalar", "tensorscalar"):
                raise self.error(
                    f"unknown function {name[0]}; labels go in square brackets, and any function "
                    "but conj must be applied in Python, with its result passed by name",
                    start,
                )
            return self.bracket(conj=name[0] == "conj")
        if self.next() == "'":
            raise self.error("adjoints are not supported; for a'[i,j], write conj(a[j,i])")
        labels = self.labels() if self.take("[", _BLANK) else ()
        if labels is None:
            raise self.error("[:] may stand only on the left of an assignment", start)
        return Tensor(name[0], labels, self.conj, start)

    def bracket(self, conj: bool) -> Expression:
        """What follows '('."""
        opening = self.place - 1
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(
                f"brackets are nested more than {MAX_NESTING} deep; use several statements", opening
            )
        self.conj ^= conj
        inside = self.sum()
        self.conj ^= conj
        self.depth -= 1
        if self.skip(_GAP) == len(self.text):
            raise self.error("this '(' is never closed", opening)
        if not self.take(")"):
            raise self.unexpected("an operator or ')'")
        if isinstance(inside, Tensor) and len(dict(inside.labels)) < len(inside.labels):
            return Product((inside,), (), inside.place)  # so that the traced labels stay inside
        return inside

    def labels(self) -> tuple[Label, ...] | None:
        """What follows '[': labels, or None for a colon."""
        if self.take(":"):
            if not self.take("]"):
                raise self.unexpected("']'")
            return None
        labels: list[Label] = []
        while not self.take("]"):
            if self.take(";"):
                continue
            label = self.match(_LABEL)
            if label is None:
                self.skip(_GAP)
                raise self.unexpected("a label or ']'")
            labels.append(Label(int(label[0]) if label[0] == label[1] else label[0], label.start()))
            self.take(",")
        return tuple(labels)

    def next(self) -> str:
        return self.text[self.place : self.place + 1]

    def skip(self, space: re.Pattern[str]) -> int:
        self.place = self.after(space)
        return self.place

    def after(self, space: re.Pattern[str]) -> int:
        skipped = space.match(self.text, self.place)
        return skipped.end() if skipped else self.place

    def take(self, character: str, space: re.Pattern[str] = _GAP) -> bool:
        """Move past `character` if it comes next."""
        place = self.after(space)
        if found := self.text.startswith(character, place):
            self.place = place + 1
        return found

    def match(self, token: re.Pattern[str]) -> re.Match[str] | None:
        """Move past `token` if it comes next, on this line or a later one."""
        if found := token.match(self.text, self.after(_GAP)):
            self.place = found.end()
        return found

    def unexpected(self, wanted: str) -> NetworkError:
        if self.text.startswith("#=", self.place):
            return self.error("this comment is never closed by '=#'")
        if self.next():
            return self.error(f"expected {wanted}, but found {self.next()!r}")
        return self.error(f"expected {wanted}, but the text ends", len(self.text.rstrip()))

    def error(self, message: str, place: int | None = None) -> NetworkError:
        return error_at(self.text, self.place if place is None else place, message)
