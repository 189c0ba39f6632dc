"""From which bond dimension U(1) DMRG beats dense DMRG, on the Heisenberg chain.

    python benchmarks/symmetric_dmrg.py [--chi 32 64 128]

It times the update of the middle bond (eigensolver, split and new environment) in the sweep that
first reaches each χ. The dense code gets dense copies of the same tensors, so both solve one
problem from one start.
"""

import argparse
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
from timing import interleaved, print_row

import tnad

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import dmrg
import dmrg_u1

SITES = 32
MIDDLE = SITES // 2 - 1
WIDTHS = (5, 10, 10, 12)


def update(code: ModuleType, tensors: list, chi: int) -> float:
    energy, site, _, _ = code.optimise_pair(*tensors, chi)
    code.grow_left(tensors[2], site, tensors[3])
    return float(energy)


def timings(chain: dmrg_u1.Chain, chi: int) -> dict[str, float]:
    blocks = list(chain.around(MIDDLE))
    dense = [tnad.to_numpy(x) for x in blocks]
    assert dense[0].shape[0] == dense[1].shape[2] == chi, "the bonds have not grown to χ"
    calls = {
        "dense": lambda: update(dmrg, dense, chi),
        "U(1)": lambda: update(dmrg_u1, blocks, chi),
    }
    np.testing.assert_allclose(calls["dense"](), calls["U(1)"](), rtol=1e-11)
    return interleaved(calls, rounds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chi", type=int, nargs="+", default=[32, 64, 96, 128, 256, 512])
    bond_dimensions = sorted(parser.parse_args().chi)

    chain = dmrg_u1.Chain(SITES)
    for _ in range(3):
        chain.sweep(bond_dimensions[0])
    print_row(["χ", "dense ms", "U(1) ms", "dense/U(1)"], WIDTHS)
    for chi in bond_dimensions:
        for i in range(SITES - 2):
            chain.update(i, True, chi)
        for i in range(SITES - 2, -1, -1):
            if i == MIDDLE:
                dense, blocks = timings(chain, chi).values()
                cells = [chi, f"{1e3 * dense:.1f}", f"{1e3 * blocks:.1f}", f"{dense / blocks:.2f}"]
                print_row(cells, WIDTHS)
            chain.update(i, False, chi)


if __name__ == "__main__":
    main()
