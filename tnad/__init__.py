"""Contract tensor networks and differentiate them, on numpy, torch or jax."""

from tnad import linalg, numpy, symmetric
from tnad._api.as_backend import looked_up as __getattr__  # noqa: F401
from tnad._api.conversion import asarray, to_numpy
from tnad._api.diagonals import diag, diagonal, trace
from tnad._api.einsum import einsum
from tnad._api.environments import environments
from tnad._api.ncon import ncon
from tnad._api.operator import operator
from tnad._api.plan import Plan, plan
from tnad._api.show_config import show_config
from tnad._api.tensor import tensor
from tnad._approximate.approximate import approximate
from tnad._backends.workspace import release_workspaces
from tnad._beliefs.beliefs import beliefs
from tnad._config import config, get_backend, set_backend
from tnad._errors import DerivativeError, NetworkError
from tnad._files.load import load
from tnad._files.save import save
from tnad._files.types import saved_as as _saved_as
from tnad._schedule.search.optimizer import OrderSearch
from tnad._solvers.fixed_point import fixed_point
from tnad._solvers.minimize import minimize
from tnad._transforms.checking import check_grads
from tnad._transforms.custom import custom_op
from tnad._transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from tnad._transforms.execution import checkpoint, jit, uncompiled, vmap
from tnad._transforms.hessian import hessian
from tnad.numpy._indexing import gather, scatter

# isort: split
from tnad import mps  # last, as it uses the names above

_saved_as("mps.State")(mps.State)
_saved_as("mps.Hamiltonian")(mps.Hamiltonian)

__version__ = "0.3.0"

__all__ = [
    "DerivativeError",
    "NetworkError",
    "OrderSearch",
    "Plan",
    "approximate",
    "asarray",
    "beliefs",
    "check_grads",
    "checkpoint",
    "config",
    "custom_op",
    "diag",
    "diagonal",
    "einsum",
    "environments",
    "fixed_point",
    "gather",
    "get_backend",
    "grad",
    "hessian",
    "jit",
    "jvp",
    "linalg",
    "load",
    "minimize",
    "mps",
    "ncon",
    "numpy",
    "operator",
    "plan",
    "release_workspaces",
    "save",
    "scatter",
    "set_backend",
    "show_config",
    "stop_gradient",
    "symmetric",
    "tensor",
    "to_numpy",
    "trace",
    "uncompiled",
    "value_and_grad",
    "vjp",
    "vmap",
]
