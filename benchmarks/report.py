"""Makes the table and the chart of docs/performance.md from `contraction.py --json` rows."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from timing import geometric_mean
from workloads import SIZES

COLOURS = dict(zip(SIZES, ("#56b4e9", "#e69f00", "#009e73"), strict=True))
Groups = dict[tuple[str, ...], dict[str, dict[str, float]]]


def grouped(file: Path) -> Groups:
    """Ratios by (set, dtype, backend, mode), size and network. A later row replaces an earlier."""
    groups: Groups = {}
    for row in map(json.loads, file.read_text().splitlines()):
        key = row["set"], row["dtype"], row["backend"], row["mode"]
        groups.setdefault(key, {}).setdefault(row["size"], {})[row["name"]] = row["ratio"]
    return groups


def print_table(groups: Groups) -> None:
    print("| Networks | Type | Backend | Mode |", " | ".join(SIZES), "|")
    print("| --- " * (4 + len(SIZES)) + "|")
    for key, by_size in groups.items():
        ratios = [list(by_size.get(size, {}).values()) for size in SIZES]
        cells = [f"{geometric_mean(x):.2f} ({min(x):.2f})" if x else "" for x in ratios]
        print("|", " | ".join([*key, *cells]), "|")


def draw(groups: Groups, file: Path) -> None:
    shown = {key[2:]: sizes for key, sizes in groups.items() if key[:2] == ("physics", "float64")}
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for row, by_size in enumerate(shown.values()):
        for size, ratios in by_size.items():
            y, values = row + 0.25 * (SIZES.index(size) - 1), list(ratios.values())
            label = size if row == 0 else None
            axes.plot(values, [y] * len(values), "o", color=COLOURS[size], alpha=0.6, label=label)
            axes.plot(geometric_mean(values), y, "k|", markersize=11, markeredgewidth=2)
    ticks = [0.7, 1, 1.5, 2, 3, 5, 8, 15]
    axes.set(xscale="log", xlabel="fastest peer's time / tnad's time (above 1, tnad is faster)")
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(shown)), [", ".join(key) for key in shown])
    axes.minorticks_off()
    axes.axvline(1, color="grey", zorder=0)
    axes.invert_yaxis()
    axes.set_title("Twelve physics networks in float64. A bar marks the geometric mean.")
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    print_table(grouped(options.rows))
    draw(grouped(options.rows), options.chart)
