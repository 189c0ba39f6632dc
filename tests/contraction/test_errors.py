import numpy as np
import pytest

import tnad

S, R = np.ones((2, 2)), np.ones((3, 4))
PAIR = [[-1, 1], [1, -2]]


@pytest.mark.parametrize(
    ("tensors", "labels", "options", "message"),
    [
        ([S, S], [[1, 1], [1, 1]], {}, r"label 1 is on 4 axes.*hyper=True"),
        ([S], [[1, -1]], {}, r"label 1 is on only one axis: axis 0 of tensor 0"),
        ([S, S], [[-1, 1], [1, -1]], {}, r"label -1 is on 2 axes.*hyper=True"),
        (
            [np.ones((2, 1)), R],
            PAIR,
            {},
            r"label 1 joins axis 1 of tensor 0 \(size 1\) to axis 0 of tensor 1 \(size 3\)",
        ),
        ([S, R], [[-1, 1], [1, -2]], {"hyper": True}, "sizes must be equal"),
        ([S, S], [[-1, 1], [1]], {}, "tensor 1 has 2 axes"),
        ([S, S], [[-1, -2]], {}, "tensor 1 has no label list"),
        ([S], PAIR, {}, "label list 1 has no tensor"),
        ([], [], {}, "at least one tensor"),
        ([S, S], [[-1, 1.5], [1.5, -2]], {}, "tensor 0 has the label 1.5"),
        ([S, S], [[-1, [1]], [1, -2]], {}, r"tensor 0 has the label \[1\]"),
        ([S, S], [[-1, None], [1, -2]], {}, "tensor 0 has the label None"),
        ([S, S], [-1, 1], {}, "labels of tensor 0 must be a list"),
        ([S, S], [{-1, 1}, [1, -2]], {}, "labels of tensor 0 must be a list"),
        ([S, S], PAIR, {"order": []}, "order lacks label 1"),
        ([S, S], PAIR, {"order": [1, 1]}, "label 1 2 times"),
        ([S, S], PAIR, {"order": [1, 7]}, "label 7, which is on no tensor"),
        ([S, S], PAIR, {"order": [1, -1]}, "open label -1"),
        ([S, S], PAIR, {"order": [0, 1]}, "outer product of 2 tensors"),
        ([S, S], PAIR, {"forder": [-1]}, "forder lacks the open label -2"),
        ([S, S], PAIR, {"forder": [-1, -2, -3]}, "label -3, which is on no tensor"),
        ([S, S], PAIR, {"conj": [True]}, "one boolean for each of the 2 tensors"),
        ([S, S], PAIR, {"order": [True, False], "conj": [True, True]}, "conj is given twice"),
        ([S, S], PAIR, {"optimize": "fastest"}, "unknown optimize='fastest'"),
        ([S, S], PAIR, {"optimize": -1}, "positive number of seconds"),
        ([S, S], PAIR, {"optimize": [(0, 2)]}, "positions from 0 to 1"),
        ([S, S], PAIR, {"optimize": []}, "leaves 2 tensors"),
    ],
)
def test_malformed_networks(backend, tensors, labels, options, message):
    with pytest.raises(tnad.NetworkError, match=message):
        tnad.ncon(tensors, labels, **options)


def test_a_cached_network_is_checked_again_for_other_shapes(backend):
    tnad.ncon([S, S], PAIR)
    with pytest.raises(tnad.NetworkError, match="sizes must be equal"):
        tnad.ncon([S, R], PAIR)


@pytest.mark.parametrize(
    ("operand", "error", "message"),
    [
        (np.ma.masked_equal(np.eye(2), 0), TypeError, "tensor 1: masked"),
        ([np.ma.ones(2), np.ones(2)], TypeError, "tensor 1: masked"),
        ([[1, 2], [3]], ValueError, "tensor 1: a ragged list"),
        (np.array([["a", "b"], ["c", "d"]]), TypeError, "tensor 1: expected an array of numbers"),
        (None, TypeError, "tensor 1: expected an array of numbers"),
    ],
)
def test_operands_that_are_not_arrays_of_numbers(backend, operand, error, message):
    with pytest.raises(error, match=message):
        tnad.ncon([S, operand], PAIR)


def test_unknown_option():
    with pytest.raises(TypeError, match="unknown option 'optimise'"):
        tnad.ncon([S, S], PAIR, optimise="dp")
