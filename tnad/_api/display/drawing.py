"""A plan as a picture: its network beside its tree."""

from collections import defaultdict
from math import log
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tnad._api.display.placement import Edges, place
from tnad._api.display.steps import Steps
from tnad._errors import NetworkError
from tnad._network.network import Network
from tnad._schedule.formatting import scientific

MOST_NODES = 2500  # tensors, open legs and junctions
_MOST_NAMED = 30  # tensors; a larger network is drawn without text
_BOND_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_INK, _FILL, _COSTLY = "#333333", "#f4f1e8", "#b2182b"


class _Graph(NamedTuple):
    """Nodes are the tensors, then the tips of open legs and the junctions of shared labels."""

    nodes: int
    lines: dict[tuple[int, int], list[int]]  # the labels that run between two nodes
    tips: dict[int, int]  # with their labels
    junctions: dict[int, int]


def draw(steps: Steps) -> Figure:
    graph = _graph(steps.network)
    if graph.nodes > MOST_NODES:
        raise NetworkError(
            f"the network has {graph.nodes} tensors, open legs and shared labels, "
            f"but at most {MOST_NODES} can be drawn"
        )
    tensors = len(steps.network.inputs)
    lengths: Edges = {(a, b): 1 if b < tensors else 0.65 for a, b in graph.lines if a != b}
    in_network, in_tree = place(graph.nodes, lengths) @ (1, 1j), _tree_points(steps)

    named, height, widths = tensors <= _MOST_NAMED, 8.0, (8.5, 5.0)  # in inches
    if named:
        height = max(4.2, 2.6 + 0.3 * tensors)
        across = max(1.35 * min(height, 7), 0.8 * np.ptp(in_network.real))
        widths = across, max(4.5, 0.55 * in_tree[-1].real)
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(sum(widths), height), width_ratios=widths, layout="constrained"
    )
    _draw_network(left, steps, graph, in_network, named)
    _draw_tree(right, steps, in_tree, named)
    figure.suptitle(f"leading cost: {steps.leading_cost()}", wrap=True)
    figure.legend(handles=_legend(steps), loc="outside lower center", ncols=7, frameon=False)
    return figure


def _graph(network: Network) -> _Graph:
    ends = defaultdict(list)
    for tensor, labels in enumerate(network.inputs):
        for label in labels:
            ends[label].append(tensor)
    tips = dict(enumerate(network.output, len(network.inputs)))
    for tip, label in tips.items():
        ends[label].append(tip)

    count, lines, junctions = len(network.inputs) + len(tips), defaultdict(list), {}
    for label, nodes in ends.items():
        if len(nodes) == 2:
            lines[nodes[0], nodes[1]].append(label)
        else:
            for node in nodes:
                lines[node, count].append(label)
            junctions[count] = label
            count += 1
    return _Graph(count, dict(lines), tips, junctions)


def _draw_network(axes: Axes, steps: Steps, graph: _Graph, points: np.ndarray, named: bool) -> None:
    tensors = len(steps.network.inputs)
    for (a, b), labels in graph.lines.items():
        for k, label in enumerate(labels):
            if a == b:
                curve = _loop(points, a, k)
            else:
                curve = _arc(points[a], points[b], (k - (len(labels) - 1) / 2) / len(labels))
            axes.plot(curve.real, curve.imag, zorder=1, **_bond_style(steps, label, named))
            if steps.structures:
                _draw_arrow(axes, curve, not steps.is_dual(a, label), steps, label, named)
            if named and b < tensors:
                spot = _clearest(curve, points, graph, (a, b))
                _write(axes, spot, steps.label_name(label), box="white")

    _draw_tensors(axes, steps, points[:tensors], named)
    for node, label in graph.junctions.items():
        if named:
            _write(axes, points[node], steps.label_name(label), box=_INK, color="white")
        else:
            axes.plot(points[node].real, points[node].imag, "o", color=_INK, markersize=1.5)
    for node, label in graph.tips.items() if named else ():
        _write(axes, points[node], steps.label_name(label), box="white", weight="bold", size=11)
    axes.update_datalim([(z.real + d, z.imag + d) for z in points for d in (-0.2, 0.2)])
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


def _draw_arrow(
    axes: Axes, curve: np.ndarray, is_backwards: bool, steps: Steps, label: int, named: bool
) -> None:
    """Charge flows out of a dual leg, and into a plain one. It stands clear of the label."""
    tail, head = (curve[13], curve[12]) if is_backwards else (curve[13], curve[14])
    colour, size = _bond_style(steps, label, named)["color"], 22 if named else 8
    style = {"arrowstyle": "-|>", "color": colour, "mutation_scale": size, "shrinkB": 0}
    axes.annotate("", (head.real, head.imag), (tail.real, tail.imag), arrowprops=style, zorder=2)


def _arc(start: complex, end: complex, bend: float) -> np.ndarray:
    t = np.linspace(0, 1, 21)
    return start + (end - start) * (t + 2j * bend * t * (1 - t))


def _loop(points: np.ndarray, node: int, nesting: int) -> np.ndarray:
    """A trace, on the side of its tensor that has most room."""
    centres = points[node] + (0.2 + 0.1 * nesting) * np.exp(2j * np.pi * np.arange(12) / 12)
    others = np.delete(points, node)
    centre = min(centres, key=lambda c: np.sum(np.abs(others - c) ** -2.0))
    return centre + (points[node] - centre) * np.exp(1j * np.linspace(0, 2 * np.pi, 41))


def _clearest(curve: np.ndarray, points: np.ndarray, graph: _Graph, own: tuple[int, int]) -> Any:
    """The point near a bond's middle that is furthest from the other bonds."""
    middle = len(curve) // 2
    spots = curve[[middle + shift for shift in (0, -2, 2, -4, 4)]]
    others = [_arc(points[a], points[b], 0) for a, b in graph.lines if (a, b) != own]
    if not others:
        return spots[0]
    room = np.abs(spots[:, None] - np.concatenate(others)).min(axis=1)
    return spots[np.argmax(np.minimum(room, 0.15))]


def _size_style(steps: Steps, size: int) -> dict[str, Any]:
    if size not in steps.sizes[: len(_BOND_COLOURS)]:
        return {"color": "grey", "linewidth": 1}
    width = 1 + 2.5 * log(size) / log(max(steps.sizes[0], 16))
    return {"color": _BOND_COLOURS[steps.sizes.index(size)], "linewidth": width}


def _bond_style(steps: Steps, label: int, named: bool) -> dict[str, Any]:
    style = _size_style(steps, steps.network.sizes[label])
    if not named:
        style["linewidth"] /= 2
    return style | ({"linestyle": ":", "color": _INK} if label in steps.schedule.sliced else {})


def _legend(steps: Steps) -> list[Line2D]:
    entries = [
        Line2D([], [], label=f"{steps.symbols[size]} = {size}", **_size_style(steps, size))
        for size in steps.sizes[: len(_BOND_COLOURS)]
    ]
    if len(entries) < len(set(steps.network.sizes)):
        entries.append(Line2D([], [], label="other sizes", **_size_style(steps, 1)))
    if steps.structures:
        entries.append(Line2D([], [], label="dual to plain", color=_INK, marker=">", linewidth=1))
    if steps.schedule.sliced:
        entries.append(Line2D([], [], label="sliced", color=_INK, linestyle=":"))
    return [*entries, Line2D([], [], label="costliest steps", color=_COSTLY, linewidth=2.5)]


def _tree_points(steps: Steps) -> np.ndarray:
    """The tensors stand in a column, and each step to the right of what it joins."""
    tensors = len(steps.network.inputs)
    points = np.zeros(tensors + len(steps.steps), complex)
    waiting, row = [len(points) - 1], 0
    while waiting:
        if (node := waiting.pop()) < tensors:
            points[node], row = -1j * row, row + 1
        else:
            waiting += sorted(steps.steps[node - tensors][:2])
    for node, step in enumerate(steps.steps, tensors):
        a, b = points[step.left], points[step.right]
        points[node] = max(a.real, b.real) + 1 + 0.5j * (a + b).imag
    return points


def _draw_tree(axes: Axes, steps: Steps, points: np.ndarray, named: bool) -> None:
    tensors = len(steps.network.inputs)
    most = max((step.cost for step in steps.steps), default=0)
    for node, step in enumerate(steps.steps, tensors):
        a, b, x = points[step.left], points[step.right], points[node].real
        costly = 2 * step.cost > most
        axes.plot(
            [a.real, x, x, b.real],
            [a.imag, a.imag, b.imag, b.imag],
            color=_COSTLY if costly else "grey",
            linewidth=(2.5 if costly else 1.2) * (1 if named else 0.5),
            zorder=2 if costly else 1,
        )
        if named:
            text = f"{steps.node_name(node)}\n{steps.monomial(step.powers)}"
            _write(axes, points[node], text, box="white", edge="grey")
    if named:
        _draw_tensors(axes, steps, points[:tensors], named)
    axes.set_title(f"{scientific(steps.cost)} multiplications", size=10)
    axes.set(xlim=(-0.5, points[-1].real + 0.6), ylim=(0.4 - tensors, 0.6))
    axes.set_axis_off()


def _draw_tensors(axes: Axes, steps: Steps, points: np.ndarray, named: bool) -> None:
    area = (560 if len(points) <= 16 else 280) if named else 12
    axes.scatter(points.real, points.imag, area, _FILL, edgecolors=_INK, zorder=3, clip_on=False)
    for tensor, point in enumerate(points if named else ()):
        _write(axes, point, steps.node_name(tensor), size=9 if len(points) <= 16 else 7)


def _write(
    axes: Axes, point: complex, text: str, box: str = "none", edge: str = "none", **font: Any
) -> None:
    axes.text(
        point.real,
        point.imag,
        text,
        ha="center",
        va="center",
        zorder=4,
        parse_math=False,
        bbox={"boxstyle": "round,pad=0.18", "facecolor": box, "edgecolor": edge},
        fontdict={"size": 9, "color": _INK} | font,
    )
