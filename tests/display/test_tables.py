import re
from xml.etree import ElementTree

import pytest

import tnad

LABELS = [[4, 5, -1], [4, 2, 1], [5, 3, -2, 2], [1, 3, -3]]
SHAPES = [(100, 5, 100), (100, 2, 100), (5, 5, 2, 2), (100, 5, 100)]


def rows(plan):
    return [re.split(r"  +", line) for line in str(plan).splitlines() if line.startswith("#")]


def test_the_table_of_a_dmrg_step():
    plan = tnad.plan(LABELS, SHAPES, order=[1, 2, 3, 4, 5], conj=[True, False, False, False])
    assert "2 χ³Dd + χ²D²d², with χ = 100, D = 5, d = 2" in str(plan)
    assert "2.10e+7 multiplications" in str(plan)
    assert [sorted(row.pop(1).split()) for row in rows(plan)] == [
        ["T1", "T3"],
        ["#1", "T2"],
        ["#2", "T0*"],
    ]
    assert rows(plan)[1][2:] == ["2 3", "-2 -3 4 5", "2×100×100×5", "800 kB", "1.00e+6", "χ²D²d²"]
    assert rows(plan)[2][2:] == ["4 5", "-1 -2 -3", "100×2×100", "160 kB", "1.00e+7", "χ³Dd"]


def test_memory_follows_the_type():
    assert "1.6 kB" in rows(tnad.plan("ij,jk", [(10, 10)] * 2, dtype="complex128"))[0]


def test_a_term_that_can_never_lead_is_left_out():
    plan = tnad.plan("ij,jk,kl,lm", [(9, 9), (9, 9), (9, 9), (9, 3)], optimize=[(0, 1)] * 3)
    assert "leading cost: χ³, with χ = 9, D = 3" in str(plan)


def test_each_plan_shows_its_own_labels():
    for first, second in ("ab", "xy"):
        plan = tnad.plan(f"{first}{second},{second}", [(2, 3), (3,)])
        assert rows(plan)[0][2:4] == [second, first]


def test_the_costs_of_a_sliced_plan_add_up():
    plan = tnad.plan("abc,cfd,dbe,efa->", [(8, 8, 8)] * 4, memory_limit=20_000)
    assert plan.slices > 1
    assert f"slices:       {plan.slices}, over {' '.join(plan.sliced)}" in str(plan)
    assert sum(int(row[-2].replace(",", "")) for row in rows(plan)) == plan.cost


def test_a_long_plan_shows_its_costliest_steps():
    sizes = [2] * 100 + [50] + [2] * 100
    labels = [[k + 1, (k + 1) % 201 + 1] for k in range(201)]
    shapes = [(sizes[k], sizes[(k + 1) % 201]) for k in range(201)]
    plan = tnad.plan(labels, shapes)
    assert len(rows(plan)) == 40
    assert any("χ" in row[-1] for row in rows(plan))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("ii", [(2, 2)]), (",", [(), ()]), ("i,i", [(0,), (0,)]), ("i,i->ii", [(1,), (1,)])],
)
def test_degenerate_plans_have_tables(subscripts, shapes):
    plan = tnad.plan(subscripts, shapes)
    assert len(rows(plan)) == len(shapes) - 1
    assert f"{plan.cost} multiplications" in str(plan)


def test_labels_are_escaped_in_html():
    label = "<b>&$x$\n"
    html = tnad.plan([[label], [label]], [(3,), (3,)])._repr_html_()
    page = ElementTree.fromstring(f"<div>{html}</div>")
    assert {element.tag for element in page.iter()} <= {
        *("div", "table", "thead", "tbody", "tr", "th", "td", "span")
    }
    assert repr(label) in ["".join(cell.itertext()) for cell in page.iter("td")]


def test_overhead_compares_an_order_with_the_best():
    labels, shapes = [[-1, 1], [1, 2], [2]], [(30, 30), (30, 30), (30,)]
    assert tnad.plan(labels, shapes, order=[2, 1]).overhead() == 1
    slow = tnad.plan(labels, shapes, order=[1, 2])
    assert slow.overhead() == slow.overhead("optimal") == (30**3 + 30**2) / (2 * 30**2)
    assert tnad.plan([[1, 1]], [(2, 2)]).overhead() == 1
