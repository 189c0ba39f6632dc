"""Contract tensor networks and differentiate them, on numpy, torch or jax."""

from tnad import numpy
from tnad._config import config, get_backend, set_backend
from tnad._conversion import asarray, to_numpy
from tnad._errors import NetworkError
from tnad._planning.search.optimizer import OrderSearch
from tnad._transforms.checking import check_grads
from tnad._transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp

__version__ = "0.1.0"

__all__ = [
    "NetworkError",
    "OrderSearch",
    "asarray",
    "check_grads",
    "config",
    "get_backend",
    "grad",
    "jvp",
    "numpy",
    "set_backend",
    "stop_gradient",
    "to_numpy",
    "value_and_grad",
    "vjp",
]
