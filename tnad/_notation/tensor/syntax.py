"""A recursive-descent parser for the @tensor notation.

statement := [reference [labels] ("=" | ":=" | "+=" | "-=")] sum
sum       := product {("+" | "-") product}
product   := factor {("*" | "/") factor}
factor    := {"+" | "-"} (number [power] | power)
power     := (number | atom) ["^" factor]
atom      := reference ["'"] [labels] | [function] "(" sum ")"
reference := name {"." name | "[" subscript {"," subscript} "]"}
labels    := "[" {label [","] | ";"} "]"
"""

import re
import unicodedata
from typing import NamedTuple

from tnad._errors import NetworkError
from tnad._notation.caret import error_at
from tnad._notation.tensor.references import Reference, Selector, Subscript, folded

MAX_NESTING = 100

Scalar = int | float | complex
_Order = tuple[int | str, ...]


class Label(NamedTuple):
    name: int | str
    place: int


class Number(NamedTuple):
    value: Scalar
    place: int


class Tensor(NamedTuple):
    """A name and its labels. A named scalar has none."""

    reference: Reference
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


class Call(NamedTuple):
    """A function of scalars, by numpy's name for it."""

    function: str
    arguments: tuple["Expression", ...]
    place: int


Expression = Number | Tensor | Product | Sum | Call


class Statement(NamedTuple):
    target: Reference | None
    labels: tuple[Label, ...] | None  # None for [:]
    sign: str  # "+" for +=, "-" for -=, otherwise empty
    value: Expression
    order: _Order  # the labels to sum first
    place: int


_FUNCTIONS = ("sqrt", "exp", "real", "imag", "abs")
_BRACKETS = ("conj", "scalar", "tensorscalar")

# Beside letters, Julia's names hold signs such as ∂ and ∇, and then accents and primes.
_SIGNS = "°℘∂∅-∇∎-∑∞-∢∫-∳⊤⊥⋀-⋃⁺-⁾₊-₎■-◿☀-➿𝛁𝛛🌀-🫿"
_MARKS = r"¨¯´¸\u02c2-\u036f\u1ab0-\u1aff\u1dc0-\u1dff′-‷⁗\u20d0-\u20f0\ufe00-\ufe0f"
_WORD = rf"(?:[^\W\d]|[{_SIGNS}])[\w{_SIGNS}{_MARKS}]*+"
_BLANK = re.compile(r"(?:[^\S\n]++|#=.*?=#|#(?!=)[^\n]*+)*+", re.DOTALL)
_GAP = re.compile(r"(?:\s++|#=.*?=#|#(?!=)[^\n]*+)*+", re.DOTALL)  # may span lines
_NAME = re.compile(_WORD)
_LABEL = re.compile(rf"(?:(-?[0-9]{{1,18}})|{_WORD}|'\w')['′″‴]*+(?![\w.-])")
# In Julia, 2im^2 is 2 * im^2.
_NUMBER = re.compile(
    r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"((?:im(?!\s*\^)|j)(?![\w{_SIGNS}{_MARKS}\[.]))?"
)
_FIELD = re.compile(rf"\.({_WORD})")
# Square brackets hold subscripts, rather than labels, if labels or a field follow them.
_SUBSCRIPTS = re.compile(rf"\[((?:[^\[\]]|\[[^\[\]]*+\])*+)\](?='?\[|\.{_WORD})")
_TERM = re.compile(
    rf"\s*+([-+]?)\s*+(?:(?:([0-9]{{1,18}})(?:\s*\*\s*)?)?({_WORD})|([0-9]{{1,18}}))\s*+"
)
_MACRO = re.compile(r"@tensor(?:opt)?\b")
_SWITCH = re.compile(r"(?:opt|contractcheck)\s*=\s*(?:true|false)\b")
# An option, or @tensoropt's costs. A statement must follow on the same line, or else this is one.
_IN_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_OPTION = re.compile(
    r"(?:(order|opt|backend|allocator|contractcheck|costcheck)\s*=\s*|(?=!?\())"
    rf"((?:[^\s()\[]|{_IN_PARENTHESES})++)(?<![-+*/^;])[^\S\n]++(?!end\b(?!\[))(?={_WORD}|[0-9(])"
)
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

    def statements(self) -> list[Statement]:
        statements = []
        blocks: list[tuple[int, _Order]] = []  # where each begins, and its order
        order: _Order = ()
        while self.skip(_GAP) < len(self.text):
            if self.take(";"):
                continue
            if self.match(_MACRO):
                order = self.options() or order
                continue
            order = order or (blocks[-1][1] if blocks else ())
            if begin := self.match(_BEGIN):
                blocks.append((begin.start(), order))
            elif end := self.match(_END):
                if not blocks:
                    raise self.error("this 'end' has no 'begin'", end.start())
                blocks.pop()
            else:
                statements.append(self.statement(order))
                self.skip(_BLANK)
                if self.next() not in ("", "\n", ";") and not _END.match(self.text, self.place):
                    raise self.unexpected("an operator or the end of the statement")
            order = ()
        if blocks:
            raise self.error("this 'begin' has no 'end'", blocks[-1][0])
        if not statements:
            raise self.unexpected("a statement, such as c[i,k] := a[i,j] * b[j,k]")
        return statements

    def options(self) -> _Order:
        """Moves past a macro's options, and gives the one that is obeyed."""
        order: _Order = ()
        while option := self.match(_SWITCH) or self.match(_OPTION):
            if option.re is _OPTION and option[1] == "order":
                self.place = option.start(2)
                if not self.take("("):
                    raise self.unexpected("labels in parentheses")
                order = tuple(label.name for label in self.labels_until(")"))
                self.place = option.end()
        return order

    def statement(self, order: _Order) -> Statement:
        start = self.place
        if name := self.match(_NAME):
            target = self.reference(name)
            labels = self.labels() if self.take("[", _BLANK) else ()
            if assignment := self.match(_ASSIGNMENT):
                sign = assignment[0].strip(":=")
                return Statement(target, labels, sign, self.sum(), order, start)
        self.place = start
        return Statement(None, (), "", self.sum(), order, start)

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
            literal = Number(complex(0, value) if imaginary else value, number.start())
            # As in Julia, a number multiplies what it touches: 2a[i], 2(a[i] + b[i]).
            if self.next() != "(" and not _NAME.match(self.text, self.place):
                return [*parts, self.power(literal)]
            parts.append(literal)
        return [*parts, self.power(self.atom())]

    def power(self, base: Expression) -> Expression:
        if not self.take("^"):
            return base
        sign = self.place - 1
        self.descend(sign)
        factors = self.factor()
        self.depth -= 1
        return Call("power", (base, Product(tuple(factors), (), factors[0].place)), sign)

    def atom(self) -> Expression:
        start = self.skip(_GAP)
        name = self.match(_NAME)
        if name is None:
            if not self.take("("):
                raise self.unexpected("a tensor, a number or '('")
            return self.bracket()
        reference = self.reference(name)
        if self.take("(", _BLANK):
            if reference.name not in (*_FUNCTIONS, *_BRACKETS):
                raise self.error(
                    f"unknown function {reference.name}; labels go in square brackets, and any "
                    f"function but {', '.join(_FUNCTIONS)} and conj must be applied in Python, "
                    "with its result passed by name",
                    start,
                )
            inside = self.bracket()
            if reference.name in _FUNCTIONS:
                return Call(reference.name, (inside,), start)
            return _conjugated(inside) if reference.name == "conj" else inside
        prime = self.place
        is_adjoint = self.next() == "'" and self.take("'")
        labels = self.labels() if self.take("[", _BLANK) else ()
        if labels is None:
            raise self.error("[:] may stand only on the left of an assignment", start)
        if is_adjoint and len(labels) != 2:
            raise self.error(
                "adjoints are not supported, except of matrices; name the axes in their own "
                "order: for a'[i,j], write conj(a[j,i])",
                prime,
            )
        return Tensor(reference, labels[::-1] if is_adjoint else labels, is_adjoint, start)

    def reference(self, name: re.Match[str]) -> Reference:
        selectors: list[Selector] = []
        while found := _FIELD.match(self.text, self.place) or _SUBSCRIPTS.match(
            self.text, self.place
        ):
            if found.re is _SUBSCRIPTS:
                selectors.append(self.subscripts(found))
            elif folded(found[1]).startswith("_"):
                raise self.error("a field that starts with _ is private", found.start(1))
            else:
                selectors.append(_composed(found[1]))
            self.place = found.end()
        spelling = "".join(_composed(self.text[name.start() : self.place]).split())
        return Reference(spelling, _composed(name[0]), tuple(selectors), name.start())

    def subscripts(self, brackets: re.Match[str]) -> tuple[Subscript, ...]:
        subscripts, start = [], brackets.start(1)
        for piece in brackets[1].split(","):
            subscripts.append(self.subscript(start, start + len(piece)))
            start += len(piece) + 1
        return tuple(subscripts)

    def subscript(self, start: int, end: int) -> Subscript:
        terms: list[tuple[int, str]] = []
        place = start
        while place < end or not terms:
            term = _TERM.match(self.text, place, end)
            if term is None or (terms and not term[1]) or term[3] in ("begin", "end"):
                message = "a subscript must be a sum of names and integers, such as n+1"
                raise self.error(f"{message}; compute any other in Python", place)
            sign, factor, name, constant = term.groups("")
            terms.append((int(sign + (factor or constant or "1")), _composed(name)))
            place = term.end()
        if not any(name for _, name in terms):
            raise self.error(
                "a literal subscript is refused, as Julia counts from 1 and Python from 0; "
                "write a name, and pass its value by keyword",
                start,
            )
        return tuple(terms)

    def descend(self, place: int) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            message = f"brackets and powers are nested more than {MAX_NESTING} deep"
            raise self.error(f"{message}; use several statements", place)

    def bracket(self) -> Expression:
        """What follows '('."""
        opening = self.place - 1
        self.descend(opening)
        inside = self.sum()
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
        return self.labels_until("]")

    def labels_until(self, closing: str) -> tuple[Label, ...]:
        labels: list[Label] = []
        while not self.take(closing):
            if self.take(";"):
                continue
            label = self.match(_LABEL)
            if label is None:
                self.skip(_GAP)
                raise self.unexpected(f"a label or '{closing}'")
            name = int(label[0]) if label[0] == label[1] else _composed(label[0])
            labels.append(Label(name, label.start()))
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


def _composed(name: str) -> str:
    """As in Julia, a letter with an accent is one name, however it is encoded."""
    return unicodedata.normalize("NFC", name)


def _conjugated(x: Expression) -> Expression:
    match x:
        case Number():
            return x._replace(value=x.value.conjugate())
        case Tensor():
            return x._replace(conj=not x.conj)
        case Product():
            factors, divisors = (tuple(map(_conjugated, row)) for row in (x.factors, x.divisors))
            factors = factors[::-1]  # which matters to odd fermionic tensors
            return Product(factors, divisors, x.place)
        case Sum():
            return x._replace(terms=tuple(map(_conjugated, x.terms)))
        case Call():  # it does not commute with imag, nor with a root on its branch cut
            return x.arguments[0] if x.function == "conj" else Call("conj", (x,), x.place)
