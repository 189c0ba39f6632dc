"""Random @tensor text against a plain evaluation with numpy.einsum."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad

SIZE = dict(zip("abcdefgh", (2, 3, 2, 3, 1, 2, 2, 3), strict=True))
SCALARS = {"2": 2, "0.5": 0.5, "3im": 3j, "(1 - 2j)": 1 - 2j, "s": 0.3 + 0.4j, "-s": -0.3 - 0.4j}


class Writer:
    """Each method returns text with these open labels, and its value with axes in their order."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.tensors = {"s": SCALARS["s"]}

    def shuffled(self, labels):
        return "".join(self.rng.permutation(list(labels)))

    def sum(self, labels, depth):
        text, value = self.product(labels, depth)
        for sign in self.rng.choice(["+", "-"], self.rng.integers(3)):
            term, addend = self.product(labels, depth)
            text, value = f"{text} {sign} {term}", value + int(f"{sign}1") * addend
        return text, value

    def product(self, labels, depth):
        summed = self.shuffled(sorted(set(SIZE) - set(labels)))[: self.rng.integers(3)]
        groups = [""] * self.rng.integers(1, 4)
        for label in self.shuffled(labels + summed * 2):
            groups[self.rng.integers(len(groups))] += label
        texts, values = zip(*(self.factor(group, depth) for group in groups), strict=True)
        text, value = " * ".join(texts), np.einsum(f"{','.join(groups)}->{labels}", *values)
        scalar = self.rng.choice(list(SCALARS))
        return [
            (f"{scalar} * {text}", SCALARS[scalar] * value),
            (f"{text} / {scalar}", value / SCALARS[scalar]),
            (f"-{text}", -value),
            *[(text, value)] * 4,
        ][self.rng.integers(7)]

    def factor(self, labels, depth):
        if depth and len(set(labels)) == len(labels) and self.rng.random() < 0.5:
            inside = self.sum if self.rng.random() < 0.3 else self.product
            text, value = inside(labels, depth - 1)
            text = f"({text})"
        else:
            shape, name = [SIZE[label] for label in labels], f"t{len(self.tensors)}"
            value = self.rng.normal(size=shape)
            if self.rng.random() < 0.5:
                value = value + 1j * self.rng.normal(size=shape)
            self.tensors[name] = value
            text = f"{name}[{self.rng.choice([',', ' ', '; ']).join(labels)}]"
        return (f"conj({text})", np.conj(value)) if self.rng.random() < 0.2 else (text, value)


def agrees_with_a_plain_evaluation(seed):
    writer = Writer(seed)
    labels = writer.shuffled(SIZE)[: seed % 4]
    text, expected = writer.sum(labels, depth=2)
    assert_close(tnad.tensor(f"y[{','.join(labels)}] := {text}", **writer.tensors), expected)


@pytest.mark.slow_on_jax
@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_random_expressions_on_each_backend(backend, seed):
    agrees_with_a_plain_evaluation(seed)


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_random_expressions(seed):
    agrees_with_a_plain_evaluation(seed)


PIECES = [
    *"[](),;:=+-*/#'\n .@_0Sv",
    *[":=", "+=", "#=", "=#", "conj(", "begin ", " end", "@tensor ", "[:]", "y[a] := ", "r = "],
    *["S[a,b]", "S[a,a]", "v[a]", "v[b]", "v[-1]", "s", "2", "im", "1e999", "9" * 19, "9" * 5000],
]
VALID = "y[a] := -2.5*conj(S[a,b]) * (v[b] + v[b]/s) # c\n r = y[1]*y[1] / (3 - 2)"


@st.composite
def damaged(draw):
    start = draw(st.integers(0, len(VALID)))
    stop = start + draw(st.integers(0, 4))
    return VALID[:start] + draw(st.sampled_from(["", *PIECES]) | st.characters()) + VALID[stop:]


@settings(max_examples=1500)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=10).map("".join) | damaged())
def test_any_text_gives_a_result_or_a_network_error(text):
    try:
        with np.errstate(all="ignore"):
            result = tnad.tensor(text, S=np.eye(2), v=np.ones(2), s=2.0)
    except tnad.NetworkError as error:
        assert str(error).endswith("^")
    else:
        assert isinstance(result, np.ndarray | np.generic)
