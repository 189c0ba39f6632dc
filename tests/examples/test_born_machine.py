"""The Born machine, against a sum over all images and against its least loss."""

import importlib
import itertools
from pathlib import Path

import pytest
import torch
from checks import assert_close

import tnad


@pytest.fixture
def born(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    with tnad.config(backend="torch"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield importlib.import_module("born_machine")


def test_probabilities_add_up_to_one_and_samples_follow_them(born):
    model = born.BornMachine(4, 3)
    for core in model.cores:
        torch.nn.init.normal_(core, std=1e15)
    images = torch.tensor(list(itertools.product((0, 1), repeat=4)))
    probabilities = model(images).detach().exp()
    assert_close(probabilities.sum(), 1, 1e-3)
    shares = (model.sample(4000)[:, None] == images).all(2).float().mean(0)
    assert (shares - probabilities).abs().max() < 0.03


@pytest.mark.slow
def test_the_script_learns_the_images_and_plots(born, capsys, tmp_path):
    born.main(["--side=3", "--chi=12", "--steps=250", f"--plot={tmp_path}/a.png"])
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(errors) == 2 and max(map(abs, errors)) < 0.01
    assert (tmp_path / "a.png").stat().st_size > 10_000
