"""A gradient through a contraction and a trace, written in four ways that must agree."""

import numpy as np

import tnad
import tnad.numpy as tnp

CONTRACTIONS = {
    "ncon": lambda a, b: tnad.ncon([a, b], [[-1, 1, 2], [-2, 1, 2]]),
    "@tensor": lambda a, b: tnad.tensor("c[i,l] := a[i,j,k] * b[l,j,k]", a=a, b=b),
}
TRACES = {"trace": tnad.trace, "sum of diag": lambda c: tnp.sum(tnad.diag(c))}


def overlap(x, contract, trace):
    return trace(contract(x[:18].reshape(3, 3, 2), x[18:].reshape(3, 3, 2)))


if __name__ == "__main__":
    x = np.arange(36.0)
    expected = np.concatenate([x[18:], x[:18]])
    for notation, contract in CONTRACTIONS.items():
        for name, trace in TRACES.items():
            gradient = tnad.to_numpy(tnad.grad(overlap)(x, contract, trace))
            print(f"{notation}, then {name}: error {abs(gradient - expected).max():g}")
