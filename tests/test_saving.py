"""`save` and `load`."""

import io
import json
import os
import struct
import tracemalloc
import zipfile
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import su2_cases
import symmetric_cases
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
from tnad._files.types import CONTAINERS
from tnad._schedule.plan_file import checksum
from tnad.symmetric import Leg, Symmetry, Tensor, from_blocks, from_dense, fuse, unfuse, zeros

VERSION_1 = Path(__file__).with_name("saved_version_1.npz")
MODE = Leg(Symmetry(0, parity=0), [1, 0, 1])
HALF = Leg(Symmetry("SU2"), [1])
SPINS = [HALF, HALF, HALF.conj(), HALF.conj()]
MATRIX = np.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 5]])


def stored_tree():
    """What the file of version 1 holds. Neither may ever change."""
    operator = from_dense(MATRIX, [MODE, MODE.conj()])
    return {
        "operator": operator,
        "fused": fuse(operator * 1j, (1, 0)),
        "plain": [np.arange(6).reshape(2, 3), np.float32(0.1), 1 - 2j, -np.inf],
        "spins": from_blocks({(1, 1, 1, 1): np.reshape([1.0, 2], (1, 1, 1, 1, 2))}, SPINS),
        (1, "χ"): (None, True, 2**70, 0.1, MODE, MODE.symmetry),
    }


def bits(x):
    """Equal only for trees that are the same in every type and bit."""
    if isinstance(x, list | tuple | dict):
        return type(x), [*map(bits, x.items() if isinstance(x, dict) else x)]
    if isinstance(x, Tensor):
        return x.legs, x.charge, bits(x.data)
    if isinstance(x, float | complex) or hasattr(x, "shape"):
        array = tnad.to_numpy(x)
        return type(x), array.dtype, array.shape, array.tobytes()
    return type(x), x


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state.npz"


def restored(file, tree):
    tnad.save(file, tree)
    return tnad.load(file)


def test_a_file_of_version_1_loads():
    found = tnad.load(VERSION_1)
    assert bits(found) == bits(stored_tree())
    # The blocks must keep their meaning too: here 1 on the singlet, and 2 / √3 on the triplet.
    singlet = (np.eye(4) - np.eye(4)[[0, 2, 1, 3]]) / 2
    expected = singlet + 2 / 3**0.5 * (np.eye(4) - singlet)
    assert np.allclose(found["spins"].to_dense().reshape(4, 4), expected)


def test_arrays_and_tensors_come_back_on_any_backend(backend, file):
    odd = np.array([0x7FF8000000000123, 1 << 63, 1, 0x7FF << 52, 5], np.uint64).view(float)
    operator = zeros([MODE, MODE.conj()])
    arrays = [odd, MATRIX.T[::-1], np.zeros((0, 2), "complex64"), np.array(True), np.int8([-3])]
    tensors = [operator._with(odd), zeros(SPINS)._with(odd[:2])]
    tree = [*map(tnad.asarray, arrays + tensors)]
    assert bits(restored(file, tree)) == bits(tree)
    with tnad.config(backend="numpy", device=None):
        assert bits(tnad.load(file)) == bits(arrays + tensors)


@pytest.mark.parametrize("cases", [symmetric_cases, su2_cases])
def test_legs_keep_their_order_and_what_was_fused(file, cases):
    for seed, symmetry in enumerate([*cases.BOSONS, *cases.FERMIONS]):
        rng = np.random.default_rng(seed)
        legs = [cases.random_leg(rng, symmetry) for _ in range(4)]
        tensor = cases.random_tensor(rng, legs, ["float32", "complex128"][seed % 2])
        fused = fuse(fuse(tensor, (1, 2)), (0, 1))
        empty = fuse(zeros([legs[0], Leg(symmetry, [])], dtype="complex64"), (0, 1))
        tree = [tensor, fused, fused.conj(), empty]
        assert bits(found := restored(file, tree)) == bits(tree)
        assert tnad.numpy.allclose(unfuse(unfuse(found[1], 0), 1), tensor, atol=1e-5)


TEXTS = st.lists(st.sampled_from('a"\\\0χ😀\ud800')).map("".join)
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers() | TEXTS
TREES = st.recursive(
    ATOMS, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(ATOMS, x), max_leaves=8
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(TREES)
def test_plain_values_come_back(tmp_path_factory, tree):
    assert bits(restored(tmp_path_factory.getbasetemp() / "plain.npz", tree)) == bits(tree)


def test_only_registered_containers_are_saved_and_loaded(file, monkeypatch):
    @dataclass
    class Pair:
        name: str
        leg: Leg

    with monkeypatch.context() as patch:
        patch.setitem(CONTAINERS, "Pair", Pair)
        assert restored(file, [Pair("a", MODE)]) == [Pair("a", MODE)]
    with pytest.raises(ValueError, match="no 'Pair'"):
        tnad.load(file)


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_a_backend_that_would_round_refuses(backend, monkeypatch):
    import jax

    monkeypatch.setattr("tnad._backends.jax.backend.BACKEND.chosen", lambda: None)
    jax.config.update("jax_enable_x64", False)
    try:
        with pytest.raises(ValueError, match="jax would turn float64 into float32"):
            tnad.load(VERSION_1)
    finally:
        jax.config.update("jax_enable_x64", True)


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": [MATRIX, print]}, r"tree\['a'\]\[1\], of type builtin"),
        (OrderedDict(), "OrderedDict; convert it"),
        (np.array([None]), "type object"),
        (np.ma.masked_array([1.0], [True]), "masked"),
        (LOOP, "holds itself"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(file, tree, message):
    tnad.save(file, "old")
    with pytest.raises((TypeError, ValueError), match=message):
        tnad.save(file, tree)
    assert (tnad.load(file), list(file.parent.iterdir())) == ("old", [file])


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_an_interrupted_write_leaves_the_old_file(file, monkeypatch, error):
    def fail(_):
        raise error

    tnad.save(file, "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        tnad.save(file, MATRIX)
    assert (tnad.load(file), list(file.parent.iterdir())) == ("old", [file])


def test_a_cut_or_changed_file_is_refused_or_loads_unchanged(file):
    whole, expected = VERSION_1.read_bytes(), bits(stored_tree())
    for end in range(0, len(whole), 37):
        file.write_bytes(whole[:end])
        with pytest.raises(ValueError, match=r"cannot load .*state\.npz"):
            tnad.load(file)
    for place in range(0, len(whole), 13):
        file.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            found = bits(tnad.load(file))
        except ValueError:
            continue
        assert found == expected  # zip has fields, such as dates, that mean nothing here


def npy(array, shape=None):
    header = np.lib.format.header_data_from_array_1_0(array)
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {**header, "shape": shape or array.shape}
    )
    return stream.getvalue() + array.tobytes()


def forge(file, tree, content=npy(np.ones(1)), method=zipfile.ZIP_STORED, **changes):  # noqa: B008
    """With right checksums. "@" in the tree stands for the one array."""
    member = json.dumps({"file": "0.npy", "crc32": zlib.crc32(content)})
    tree = json.loads(json.dumps(tree).replace('"@"', member))
    fields = {"format": "tnad", "version": 1, "tree": tree}
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("0.npy", content)
        archive.writestr(
            "tnad.json", json.dumps({**fields, "checksum": checksum(fields), **changes})
        )


def leg(sizes, dual=False, parts=()):
    return {"basis": [[[q], size] for q, size in sizes.items()], "dual": dual, "parts": parts}


def tensor(*legs, blocks=None, modulus=0):
    blocks = [[[[0]] * len(legs), [1] * len(legs)]] if blocks is None else blocks
    symmetry = {"moduli": [modulus], "parity": None}
    return {"tensor": "@", "symmetry": symmetry, "legs": legs, "charge": [0], "blocks": blocks}


def with_a_lying_index(file):
    forge(file, {"array": "@"}, npy(np.ones(1), (2**28 - 16,)))
    content = bytearray(file.read_bytes())
    struct.pack_into("<II", content, content.index(b"PK\1\2") + 20, 2**31, 2**31)
    file.write_bytes(content)


ONE, WIDE = leg({0: 1}), leg(dict.fromkeys(range(1100), 1))
HIGH = leg(dict.fromkeys(range(200), 1))
DOUBLING = [leg({0: 1, 2**i: 1}) for i in range(25)]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x: np.savez(x, a=MATRIX), "not written by tnad.save"),
        (lambda x: x.write_bytes(npy(MATRIX)), "not from tnad.save"),
        (lambda x: forge(x, 0, format="other"), "not written by tnad.save"),
        (lambda x: forge(x, 0, version=2), "version 2 .* upgrade"),
        (lambda x: forge(x, 0, checksum=""), "description has been edited"),
        (lambda x: forge(x, {"array": {"file": "0.npy", "crc32": 0}}), "has been edited"),
        (lambda x: forge(x, {"array": "@"}, npy(np.zeros(10**5)), zipfile.ZIP_DEFLATED), "compr"),
        (with_a_lying_index, "claims more than it holds"),
        (lambda x: forge(x, {"array": "@"}, npy(np.ones(1), (10**9,))), "does not hold what"),
        (lambda x: forge(x, {"array": "@"}, npy(np.array([None]))), "holds no numbers"),
        (lambda x: forge(x, {"list": [{"array": "@"}] * 2}), "0.npy is missing"),
        (lambda x: forge(x, {"container": "os.system", "fields": {}}), "no 'os.system'"),
        (lambda x: forge(x, {"set": []}), "which the format does not"),
        (lambda x: forge(x, tensor(leg({0: 10**5}), leg({0: 10**5}))), "claim 10,000,000,000"),
        (lambda x: forge(x, tensor(*DOUBLING, *[ONE] * 25)), "combinations of sectors"),
        (lambda x: forge(x, tensor(*[HIGH] * 3, modulus="SU2")), "combinations of sectors"),
        (lambda x: forge(x, tensor(ONE, blocks=[])), "not all listed"),
        (lambda x: forge(x, tensor(leg({0: 1}, parts=[leg({1: 1})]))), "states of its parts"),
        (lambda x: forge(x, tensor(leg({0: 2**25}, parts=DOUBLING))), "states of its parts"),
        (lambda x: forge(x, tensor(leg({0: 1100**2}, parts=[WIDE] * 2))), "combinations"),
    ],
)
def test_foreign_and_forged_files_are_refused_in_little_memory(file, write, message):
    write(file)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            tnad.load(file)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
