"""Counts the independent sets of the n × n grid exactly, and finds how often each site is taken.

In an independent set no two neighbours are both taken: it is a state of the hard-square gas. Each
site is a label, shared by its weight and by its edges, and each edge forbids one pair of values.
"""

import numpy as np
from command_line import Parser, figure, integer, real, report

import tnad
import tnad.numpy as tnp

# OEIS A006506, for n = 1 to 10. The next is too large for a 64-bit integer.
COUNTS = [2, 7, 63, 1234, 55447, 5598861, 1280128950, 660647962955, 770548397261707]
COUNTS += [2030049051145980050]

NOT_BOTH = np.array([[1, 1], [1, 0]], dtype=np.int64)


def weighted_sum(weights, side):
    """Σ over independent sets of Π weights[site][whether it is taken]."""
    sites = np.arange(1, side * side + 1).reshape(side, side)
    edges = [*zip(sites[:, :-1].flat, sites[:, 1:].flat, strict=True)]
    edges += [*zip(sites[:-1].flat, sites[1:].flat, strict=True)]
    labels = [[site] for site in sites.flat] + edges
    return tnad.ncon([*weights, *[NOT_BOTH] * len(edges)], labels, hyper=True)


def count(side):
    """Integer tensors stay integers, so every digit is right."""
    return int(weighted_sum(np.ones((side * side, 2), dtype=np.int64), side))


def occupations(side, fugacity):
    """How likely each site is to be taken: the gradient of ln Z by its chemical potential."""

    def log_z(potentials):
        weights = tnp.exp(potentials[:, None] * tnp.array([0.0, 1.0]))
        return tnp.log(weighted_sum(weights, side))

    gradient = tnad.grad(log_z)(np.full(side * side, np.log(fugacity)))
    return tnad.to_numpy(gradient).reshape(side, side)


def mean_occupation_by_rows(side, fugacity):
    """The reference: a transfer matrix between rows, with no network and no gradient."""
    rows = np.array([bits for bits in range(2**side) if not bits & (bits >> 1)])
    fits, taken = (rows[:, None] & rows) == 0, np.bitwise_count(rows).astype(float)
    z, number = 1.0 * (rows == 0), np.zeros(len(rows))
    for _ in range(side):
        z = fugacity**taken * (fits @ z)
        number = fugacity**taken * (fits @ number) + taken * z
    return number.sum() / z.sum() / side**2


def plot(side, fugacity, found, file):
    drawing, (left, right) = figure(2)
    image = left.imshow(found, extent=(0.5, side + 0.5, side + 0.5, 0.5), aspect="auto")
    left.set(title=f"{side} × {side} grid, fugacity {fugacity:g}")
    left.locator_params(integer=True)
    drawing.colorbar(image, label="occupation")
    fine, coarse = np.geomspace(0.01, 100, 100), np.geomspace(0.01, 100, 9)
    right.plot(fine, [mean_occupation_by_rows(side, z) for z in fine], "k", label="transfer matrix")
    right.plot(coarse, [occupations(side, z).mean() for z in coarse], "o", label="gradient")
    right.set(xscale="log", xlabel="fugacity", ylabel="mean occupation")
    right.legend()
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument(
        "--side", type=integer(1, len(COUNTS)), default=10, help="n; 64 bits hold no larger count"
    )
    parser.add_argument(
        "--fugacity", type=real(1e-4, 1e4), default=1.0, help="the weight of each site taken"
    )
    options = parser.parse_args(args)

    print(f"{'n':>2}{'independent sets':>22}{'OEIS A006506':>22}{'error':>8}")
    for side, known in enumerate(COUNTS[: options.side], 1):
        counted = count(side)
        print(f"{side:2}{counted:22}{known:22}{counted - known:8}", flush=True)

    found = occupations(options.side, options.fugacity)
    report("mean occupation", found.mean(), mean_occupation_by_rows(options.side, options.fugacity))
    if options.plot:
        plot(options.side, options.fugacity, found, options.plot)


if __name__ == "__main__":
    main()
