import io
import json
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import tnad

plt.switch_backend("Agg")

FILE = Path(__file__).parents[2] / "benchmarks" / "networks" / "physics.json"
NETWORKS = {row["name"]: row for row in json.loads(FILE.read_text()) if row["size"] == "medium"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def words(axes):
    return sorted(text.get_text() for text in axes.texts)


@pytest.mark.parametrize("name", NETWORKS)
def test_everything_is_named_and_no_names_overlap(name):
    labels, shapes = NETWORKS[name]["labels"], NETWORKS[name]["shapes"]
    figure = tnad.plan(labels, shapes).draw()
    figure.canvas.draw()
    network, tree = figure.axes
    tensors = {f"T{k}" for k in range(len(labels))}
    assert words(network) == sorted(tensors | {str(label) for row in labels for label in row})
    assert len(words(tree)) == 2 * len(labels) - 1
    for axes in figure.axes:
        for a, b in combinations(axes.texts, 2):
            assert not a.get_window_extent().overlaps(b.get_window_extent()), (a, b)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([[]], ["T0"]),
        ([[], []], ["T0", "T1"]),
        ([[1, 1, 2, 2, -1]], ["-1", "1", "2", "T0"]),
        ([[1, -1], [1, -1], [1], [2]], ["-1", "-1", "1", "2", "T0", "T1", "T2", "T3"]),
        ([["$\\nonsense{$"], ["$\\nonsense{$"]], ["$\\nonsense{$", "T0", "T1"]),
    ],
)
def test_unusual_networks(labels, names):
    figure = tnad.plan(labels, [(2,) * len(row) for row in labels], hyper=True).draw()
    figure.savefig(io.BytesIO())
    assert words(figure.axes[0]) == names


def test_a_large_network_is_drawn_without_text():
    ring = [[k + 1, (k + 1) % 80 + 1] for k in range(80)]
    network, _ = tnad.plan(ring, [(2, 2)] * 80, order=range(1, 81)).draw().axes
    assert (len(network.lines), words(network)) == (80, [])


def test_too_large_a_network_is_refused():
    ring = [[k + 1, (k + 1) % 2501 + 1] for k in range(2501)]
    with pytest.raises(tnad.NetworkError, match="at most 2500"):
        tnad.plan(ring, [(1, 1)] * 2501, order=range(1, 2502)).draw()
