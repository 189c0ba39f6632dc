"""A call of every public function, on a 4 × 4 matrix, beside numpy arrays, lists and numbers."""

from functools import partial

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad import linalg, symmetric

HOST = np.cos(np.arange(16.0)).reshape(4, 4).astype("float32")
FADING = np.array([1, 0.5, 1e-20, 1e-25], "float32")
CHAIN, RING = [[-1, 1], [1, 2], [2, -2]], [[1, 2], [2, 3], [3, 1]]


def hermitian(x):
    return tnp.add(tnp.matmul(x, tnp.conj(x).T), np.diag(np.arange(1, 5, dtype="float32")))


def size(x):
    return tnp.sum(tnp.abs(x) ** 2)


def loss(x, y=HOST):
    return size(tnp.sin(tnad.ncon([x, y, HOST], CHAIN)))


def product(factors):
    u, s, vh = factors[:3]
    return (u * s if s.ndim == 1 else u @ s) @ vh


def unstripped(pair):
    return pair[0] * 10 ** pair[1]


def settled(x):
    return tnad.fixed_point(lambda y, x, c: tnp.tanh(y @ x / 8 + c), x * 0, x, HOST)


def believed(x):
    ket = tnad.beliefs([x.reshape(2, 2, 4) + 2] * 2, [[1, 2, -1], [2, 1, -2]], norm=True)
    plain = tnad.beliefs([x + 3, x + 3, x[0] + 3], [[1, 2], [2, 1], [1]], hyper=True)
    return ket.marginal(-1) * plain.marginal(2) + tnp.log(ket.value(2) * plain.value(2))


def projected(x):
    values, v = linalg.truncated_eigh(hermitian(x), 2)
    return product((v, values, tnp.conj(v).T))


FERMIONS = symmetric.Symmetry(0, parity=0)
LEG = symmetric.Leg(FERMIONS, [0, 1, 1, 0])
ALLOWED = np.equal.outer([0, 1, 1, 0], [0, 1, 1, 0])


def on_blocks(f):
    """`f` of the symmetric part of a matrix."""

    def call(x):
        found = f(symmetric.from_dense(tnp.where(ALLOWED, x, 0), [LEG, LEG.conj()], 0))
        return found.to_dense() if isinstance(found, symmetric.Tensor) else found

    return call


def fused_and_split(t):
    pair = tnad.ncon([t, symmetric.twist(t, [0])], [[-1, -3], [-2, -4]])
    left, right = linalg.split(symmetric.unfuse(symmetric.fuse(pair, [0, 1]), 0), [0, 2], 9)
    return tnad.ncon([left, right], [[-1, -2, 1], [1, -3, -4]])


def bridged(x):
    p, q = linalg.projectors(x, HOST + np.eye(4, dtype="float32"), 2)
    return x @ p @ q


def realigned(x):
    turn = np.array([[1, 0, 0, 0], [0, 0.6, 0.8, 0], [0, -0.8, 0.6, 0], [0, 0, 0, -1]], "float32")
    old = tnad.stop_gradient(x)
    new = tnp.matmul(turn, tnp.matmul(old, turn.T)) * size(x)
    return linalg.fix_gauge(np.diag(np.float32([2, 1, 1, 0.5])), new, old)[1]


square = tnad.custom_op(lambda x: x * x, lambda g, y, x: (2 * tnp.conj(x) * g,), shape=lambda s: s)

CALLS = {
    "ncon": lambda x: tnad.ncon([HOST, x, x, 2.0], [*CHAIN, []], conj=[False, True, False, False]),
    "einsum": lambda x: tnad.einsum("ii,jk,kl->ijj", x, x, HOST, order="F"),
    "tensor": lambda x: tnad.tensor(
        "y[a,c] := x[a,b] * h[b,c] / 3 + exp(x[d,d]) * h[a,c]", x=x, h=HOST
    ),
    "environments": lambda x: tnad.environments([x, None, HOST], RING, 1),
    "operator": lambda x: tnad.operator([HOST, x, HOST, 2.0], [*CHAIN, []], 2)(x),
    "plan": lambda x: tnad.plan(RING, [(4, 4)] * 3, memory_limit=1500)(x, HOST, x),
    "strip_exponent": lambda x: unstripped(tnad.ncon([x, HOST, x], CHAIN, strip_exponent=True)),
    "stripped batch": lambda x: unstripped(tnad.einsum("ij,ij->i", x, x, strip_exponent=True)),
    "stripped underflow": lambda x: unstripped(
        tnad.einsum("ij,ij,j,j->i", x, x, *[FADING] * 2, strip_exponent=True)
    ),
    "stripped slices": lambda x: unstripped(
        tnad.ncon([x, HOST, x], RING, strip_exponent=True, memory_limit=1500)
    ),
    "log semiring": lambda x: tnad.einsum("ij,jk->i", tnp.real(x), HOST, semiring="log"),
    "max-plus": lambda x: tnad.ncon([tnp.real(x), HOST, HOST], CHAIN, semiring="max-plus"),
    "trace": tnad.trace,
    "diag": lambda x: tnad.diag(tnad.diagonal(x, 1)),
    "gather": lambda x: tnad.gather(x, [3, -1, 0], 1),
    "scatter": lambda x: tnad.scatter(x, [3, 3], HOST[:2]) + tnad.scatter(x, [1], 2.0, mode="add"),
    "asarray": lambda x: tnad.asarray([HOST, x]),
    "stop_gradient": lambda x: tnad.stop_gradient([x, HOST])[0] * x,
    "grad": lambda x: tnad.grad(lambda y, h: loss(y * h + tnp.eye(4, dtype="float32")))(x, HOST),
    "value_and_grad": lambda x: tnad.value_and_grad(lambda h, y: loss(h @ tnp.real(y)))(HOST, x)[1],
    "vjp": lambda x: tnad.vjp(lambda y, h: y * h, x, HOST)[1](HOST)[0],
    "jvp": lambda x: tnad.jvp(lambda y, h: loss(y * h), (x, HOST), (HOST, HOST))[1],
    "hessian": lambda x: tnad.hessian(lambda t, y: loss(y * t))(HOST[0], x),
    "vmap": lambda x: tnad.vmap(lambda a, b: a * b)(HOST, x),
    "jit": lambda x: tnad.jit(lambda a, b: a * b)(HOST, x),
    "uncompiled": lambda x: tnad.uncompiled(tnp.multiply)(HOST, x),
    "checkpoint": lambda x: tnad.checkpoint(lambda a, b: tnp.sin(a * b))(HOST, x),
    "custom_op": square,
    "fixed_point": settled,
    "beliefs": believed,
    "approximate": lambda x: tnad.approximate(
        [x[:, :, None] * x, HOST[:, :, None] * HOST, x[:, None] * x, x[:, :, None] + x],
        [[1, 2, 3], [1, 4, 5], [2, 4, 6], [3, 5, 6]],
        3,
    ),
    "linalg.projectors": bridged,
    "like=": lambda x: product(linalg.truncated_svd(x, 2, like=linalg.truncated_svd(x + 0.01, 2))),
    "symmetric.from_blocks": lambda x: symmetric.from_blocks(
        {(0, 0): x[:2, :2], (1, 1): HOST[2:, 2:]}, [LEG, LEG.conj()]
    ).to_dense(),
    "a symmetric ncon": on_blocks(lambda t: tnad.ncon([t, t, t], CHAIN, conj=[False] * 3)),
    "symmetric arithmetic": on_blocks(lambda t: t @ t.conj().transpose() / tnp.linalg.norm(t) - t),
    "a symmetric trace": on_blocks(tnad.trace),
    "a symmetric split": on_blocks(fused_and_split),
    "a symmetric qr": on_blocks(lambda t: linalg.qr(t)[0]),
    "a symmetric expm": on_blocks(linalg.expm),
    "linalg.svd": lambda x: product(linalg.svd(x)),
    "linalg.svdvals": linalg.svdvals,
    "linalg.truncated_svd": lambda x: product(linalg.truncated_svd(x, 2)),
    "a cutoff": lambda x: product(linalg.truncated_svd(x, 3, 0.3, pad=True, return_info=True)),
    "a tie": lambda x: product(linalg.svd(x[:, :1] @ x[:1])),
    "linalg.split": lambda x: tnp.matmul(*linalg.split(x, [0], 3)),
    "linalg.eigh": lambda x: linalg.eigh(hermitian(x))[0],
    "linalg.truncated_eigh": projected,
    "linalg.qr": lambda x: linalg.qr(x)[0],
    "linalg.polar": lambda x: linalg.polar(x)[0],
    "linalg.expm": linalg.expm,
    "linalg.matrix_power": lambda x: linalg.matrix_power(hermitian(x), -0.5),
    "linalg.funm": lambda x: linalg.funm(hermitian(x), tnp.log),
    "linalg.fix_gauge": realigned,
    "linalg.eigs": lambda x: linalg.eigs(
        lambda v, h: h @ v, tnp.add(HOST[0], 0 * x[0]), hermitian(x), hermitian=True
    )[0],
    "linalg.solve": lambda x: linalg.solve(lambda v, h: h @ v, x[0], hermitian(x) + x / 9),
    "a Hermitian solve": lambda x: linalg.solve(lambda v: hermitian(x) @ v, x[0], hermitian=True),
    "a dense solve": lambda x: linalg.solve(hermitian(x), HOST),
    "linalg.expm_multiply": lambda x: linalg.expm_multiply(x, HOST[0], t=0.5j),
    "a complete qr": lambda x: linalg.qr(x[:, :2], "complete")[0],
    "numpy.where": lambda x: tnp.where(HOST > 0, x, 1.0) + tnp.where(tnp.real(x) > 0, HOST, 2),
    "numpy.tril": lambda x: tnp.tril(x) + tnp.triu(x, 1),
    "numpy.linspace": lambda x: tnp.linspace(x[0, 0], 2, 3) + tnp.linspace(0.5, x[0, 1], 3),
    "numpy.zeros_like": lambda x: tnp.zeros_like(x) + tnp.ones_like(x) * tnp.full_like(x, 0.5) * x,
    "numpy.full": lambda x: tnp.full(3, x[0, 0]),
    "numpy.pad": lambda x: tnp.pad(x, 1, constant_values=0.5),
    "numpy.clip": lambda x: tnp.clip(tnp.real(x), -0.5, HOST + 1),
    "numpy.unstack": lambda x: tnp.unstack(x, axis=1)[2],
    "numpy.stack": lambda x: tnp.concatenate([HOST[None], tnp.stack([HOST, x])]),
    "numpy.tile": lambda x: tnp.tile(tnp.roll(tnp.flip(x), 1), 2),
    "numpy.sort": lambda x: tnp.sort(tnp.real(x)) * tnp.take_along_axis(x, np.argsort(HOST), 1),
    "numpy.linalg.norm": lambda x: tnp.linalg.norm(x) + tnp.linalg.norm(x, 1, 0),
}
for name in [
    "add",
    "subtract",
    "multiply",
    "divide",
    "dot",
    "matmul",
    "kron",
    "outer",
    "vdot",
    "tensordot",
]:
    CALLS[f"numpy.{name}"] = partial(getattr(tnp, name), HOST)
for name in ["arctan2", "logaddexp", "maximum", "minimum"]:
    CALLS[f"numpy.{name}"] = partial(
        lambda f, x: f(HOST, tnp.real(x)) + f(tnp.real(x), 0.5), getattr(tnp, name)
    )
for name in [
    "abs",
    "angle",
    "sign",
    "tan",
    "tanh",
    "expm1",
    "sum",
    "prod",
    "mean",
    "var",
    "std",
    "cumsum",
]:
    CALLS[f"numpy.{name}"] = getattr(tnp, name)

# With no products but their own.
DECOMPOSITIONS = {
    "svd": lambda x: linalg.svd(x)[0],
    "truncated_svd": lambda x: linalg.truncated_svd(x, 2)[0],
    "split": lambda x: linalg.split(x, [0], 2)[0],
    "eigh": lambda x: linalg.eigh(x + x.T)[1],
    "qr": lambda x: linalg.qr(x)[0],
    "polar": lambda x: linalg.polar(x)[0],
    "expm": linalg.expm,
    "funm": lambda x: linalg.funm(x + x.T, tnp.sin),
    "eigs": lambda x: linalg.eigs(lambda v, h: (h * v).sum(1), HOST[0], x + x.T, hermitian=True)[1],
}
