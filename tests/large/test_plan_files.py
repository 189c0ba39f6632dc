import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from networks import random_case, seeds
from slicing_cases import cut_at_random

import tnad
from tnad._schedule.plan_file import checksum

VERSION_1 = Path(__file__).with_name("plan_version_1.json")
TEXT = VERSION_1.read_text()
ARRAYS = list(np.random.default_rng(0).normal(size=(4, 4, 4, 4)))


def assert_is_the_tetrahedron(plan):
    assert_close(plan(*ARRAYS), np.einsum("abc,cfd,dbe,efa->", *ARRAYS))
    assert plan.slices > 1
    assert set(plan.sliced) <= set("abcdef")


def loaded(tmp_path, content):
    (tmp_path / "plan.json").write_bytes(content.encode() if isinstance(content, str) else content)
    return tnad.Plan.load(tmp_path / "plan.json")


def test_a_version_1_file(backend):
    assert_is_the_tetrahedron(tnad.Plan.load(VERSION_1))


@given(seeds)
def test_any_plan_comes_back(seed):
    case, file = random_case(seed, dtypes=("complex128",)), io.StringIO()
    plan = cut_at_random(case, seed)
    plan.save(file)
    again = tnad.Plan.load(io.StringIO(file.getvalue()))
    for member in ("path", "cost", "peak_bytes", "sliced", "slices"):
        assert getattr(again, member) == getattr(plan, member)
    assert str(again) == str(plan)
    assert_close(again(*case.tensors), case.expected())


@pytest.mark.parametrize("limit", ["1MB", float("inf")])
def test_the_limit_the_type_and_strip_exponent_come_back(tmp_path, limit):
    plan = tnad.plan(
        "αβ,β->α", [(2, 2), (2,)], dtype="complex64", strip_exponent=True, memory_limit=limit
    )
    plan.save(str(tmp_path / "plan.json"))
    again = tnad.Plan.load(str(tmp_path / "plan.json"))
    assert (again._schedule, again.peak_bytes) == (plan._schedule, plan.peak_bytes)
    assert again(np.eye(2), np.full(2, 3e9))[1] == 9


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        json.dumps(json.loads(TEXT), indent="\t", sort_keys=True),
        json.dumps(json.loads(TEXT, parse_int=float), separators=(",", ":")),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "floats"],
)
def test_a_file_saved_again_by_an_editor(tmp_path, content):
    assert_is_the_tetrahedron(loaded(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "cut short"),
        (TEXT[:200], "cut short"),
        (b"\x80\x04\x95 a pickle", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[1, 2]", "not written by Plan.save"),
        (TEXT.replace('"version": 1', '"version": 3'), "version 3 .* upgrade"),
        (TEXT.replace("false", "true", 1), "checksum"),
    ],
    ids=["empty", "cut", "binary", "nested", "other", "newer", "edited"],
)
def test_a_file_that_cannot_be_read(tmp_path, content, reason):
    with pytest.raises(tnad.NetworkError, match=rf"plan\.json: .*{reason}"):
        loaded(tmp_path, content)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("sizes", [4, 4, -4, 4, 4, 4]), ("inputs", [[0, 1, 9]] * 4), ("inputs", [])],
        *[("output", [7]), ("conj", [False]), ("labels", None), ("dtype", "object")],
        *[("steps", [[0, 1], [0, 2], [4, 5]]), ("steps", [[0, 5], [1, 2], [3, 4]])],
        *[("steps", [[0, 1, 2], [3, 4, 5]]), ("cuts", [[0, 4]]), ("cuts", [[0, 1], [0, 2]])],
        *[("cuts", [[9, 1]]), ("memory_limit", "2GB"), ("strip_exponent", 1), ("version", "1")],
    ],
)
def test_an_inconsistent_file_with_a_right_checksum(tmp_path, key, value):
    fields = {**json.loads(TEXT), key: value}
    with pytest.raises(tnad.NetworkError, match=f'"{key}" must be'):
        loaded(tmp_path, json.dumps({**fields, "checksum": checksum(fields)}))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (file := tmp_path / "plan.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*plan\.json"):
        tnad.Plan.load(VERSION_1).save(file)
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "old"


def test_saving_keeps_a_link_and_its_files_permissions(tmp_path):
    (file := tmp_path / "plan.json").touch(0o600)
    (link := tmp_path / "latest.json").symlink_to(file)
    tnad.Plan.load(VERSION_1).save(link)
    assert link.is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == (TEXT, 0o600)
