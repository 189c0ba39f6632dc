"""A plan as a table, in plain text and in HTML."""

from html import escape
from itertools import groupby
from typing import NamedTuple

from tnad._api.display.steps import Steps
from tnad._network.cuts import one_slice
from tnad._planner.peaks import itemsize_of
from tnad._schedule.formatting import in_bytes, scientific

_HEADINGS = ("step", "joins", "sums over", "result", "shape", "memory", "cost", "scaling")
_NUMERIC = ("memory", "cost")
_MOST_ROWS = 40
_WIDEST_LIST = 36  # characters of labels in a cell


class Table(NamedTuple):
    facts: dict[str, str]
    rows: list[tuple[str, ...]]

    def text(self) -> str:
        lines = [f"{name + ':':<14}{value}" for name, value in self.facts.items()]
        if self.rows:
            lines.append("")
            widths = [max(map(len, column)) for column in zip(_HEADINGS, *self.rows, strict=True)]
            for row in (_HEADINGS, *self.rows):
                cells = [
                    cell.rjust(width) if heading in _NUMERIC else cell.ljust(width)
                    for heading, cell, width in zip(_HEADINGS, row, widths, strict=True)
                ]
                lines.append("  ".join(cells).rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        def cell(tag: str, text: str, heading: str = "") -> str:
            side = "right" if heading in _NUMERIC else "left"
            # A notebook would typeset whatever stands between two dollar signs of one element.
            content = escape(text).replace("$", "<span>$</span>")
            return f'<{tag} style="text-align:{side}">{content}</{tag}>'

        def row(tag: str, texts: tuple[str, ...]) -> str:
            cells = (cell(tag, *pair) for pair in zip(texts, _HEADINGS, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        facts = "".join(f"<tr>{cell('th', k)}{cell('td', v)}</tr>" for k, v in self.facts.items())
        body = "".join(row("td", texts) for texts in self.rows)
        steps = f"<table><thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
        return f"<table>{facts}</table>{steps if self.rows else ''}"


def tabulate(steps: Steps, dtype: str, peak_bytes: int) -> Table:
    schedule, network = steps.schedule, steps.network
    part = one_slice(network, schedule.cuts)
    facts = {
        "network": f"{len(network.inputs)} tensors of {dtype}, "
        f"giving shape {_shape(network.shape(network.output))}",
        "cost": f"{scientific(steps.cost)} multiplications",
        "leading cost": steps.leading_cost(),
        "peak memory": in_bytes(peak_bytes),
    }
    if steps.structures:
        facts["symmetry"] = f"{steps.structures[0].symmetry}; shapes and formulas are dense ones"
    if schedule.cuts:
        labels = _shortened(steps.label_names(schedule.sliced))
        facts["slices"] = f"{scientific(schedule.slices)}, over {labels}"
        facts["note"] = "shapes and memory are one slice's, and formulas leave slicing out"
    shown = sorted(range(len(steps.steps)), key=lambda k: -steps.steps[k].cost)[:_MOST_ROWS]
    if len(shown) < len(steps.steps):
        facts["steps"] = f"{len(steps.steps)}, of which the {len(shown)} costliest are shown"

    rows: list[tuple[str, ...]] = []
    for k in sorted(shown):
        step = steps.steps[k]
        row = (
            steps.node_name(len(network.inputs) + k),
            f"{steps.node_name(step.left)} {steps.node_name(step.right)}",
            _shortened(steps.label_names(step.summed)),
            _shortened(steps.label_names(step.result)),
            _shape(part.shape(step.result)),
            in_bytes(itemsize_of(dtype) * step.entries),
            scientific(step.cost),
            steps.monomial(step.powers),
        )
        rows.append(row)
    return Table(facts, rows)


def _shape(sizes: tuple[int, ...]) -> str:
    if len(sizes) <= 8:
        return "×".join(map(str, sizes)) or "()"
    runs = [(size, len(list(run))) for size, run in groupby(sizes)]
    return _shortened(" × ".join(f"{size}^{n}" if n > 1 else str(size) for size, n in runs))


def _shortened(words: str) -> str:
    return words if len(words) <= _WIDEST_LIST else words[:_WIDEST_LIST].rsplit(" ", 1)[0] + " …"
