"""A whole backend, for arrays that numpy cannot look into. The manual's example of adding one."""

import operator

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import host_array
from tnad._planner.device import NUMPY


class Toy:
    """The library's array. A slice of one is a view, which can be written to."""

    __array_ufunc__ = None

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, *_, **__):
        raise TypeError("only its backend may read a toy array")

    shape = property(lambda self: self.values.shape)
    dtype = property(lambda self: self.values.dtype)
    ndim = property(lambda self: self.values.ndim)
    nbytes = property(lambda self: self.values.nbytes)

    def __getitem__(self, index):
        return Toy(self.values[index])

    def __setitem__(self, index, x):
        self.values[index] = unwrapped(x)

    def sum(self, axis=None):
        return Toy(self.values.sum(axis))

    def tolist(self):
        return self.values.tolist()

    def __float__(self):
        return float(self.values)


def unwrapped(x):
    if isinstance(x, list):
        return list(map(unwrapped, x))
    return x.values if isinstance(x, Toy) else x


def lifted(f):
    return lambda *args, **kwargs: Toy(f(*map(unwrapped, args), **kwargs))


for name in ("add", "sub", "mul", "truediv", "pow"):
    f = getattr(operator, name)
    setattr(Toy, f"__{name}__", lifted(f))
    setattr(Toy, f"__i{name}__", lifted(getattr(operator, f"i{name}")))
    setattr(Toy, f"__r{name}__", lifted(lambda a, b, f=f: f(b, a)))


def astype(x, dtype):
    return (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype)


def diagonal(x, *where):
    view = x.diagonal(*where)
    view.flags.writeable = x.flags.writeable
    return view


class ToyBackend(Backend):
    name = "toy"

    def asarray(self, x, dtype=None, like=None):
        x = x if isinstance(x, Toy) else Toy(host_array(x))
        return x if dtype is None or x.dtype == dtype else self.astype(x, dtype)

    def to_numpy(self, x):
        return host_array(unwrapped(x))

    def function(self, name):
        return lifted({"astype": astype, "diagonal": diagonal}.get(name) or getattr(np, name))

    def fresh(self, x):
        return Toy(x.values.copy())

    def embed(self, x, offset):
        side = x.shape[-1] + abs(offset)
        filled = np.zeros((*x.shape[:-1], side, side), x.dtype)
        diagonal(filled, offset, -2, -1)[...] = x.values
        return Toy(filled)

    def device(self, place=None):
        return NUMPY


BACKEND = ToyBackend()
