import gc
import os
from importlib.metadata import distributions

# Test processes run side by side, so each gets one thread. This must precede numpy's import.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Most of the time on jax would go to polishing code that runs once.
QUICK_XLA = "--xla_backend_optimization_level=0"
if any(x.version.startswith("0.10.") for x in distributions(name="jaxlib")):
    # Other releases abort on these.
    QUICK_XLA += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK_XLA)
# sparse and symmray's packed arrays would spend minutes compiling kernels for these tiny arrays.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
os.environ.pop("TNAD_BACKEND", None)

import pytest  # noqa: E402
from accelerators import device_named  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

import tnad  # noqa: E402
from tnad._config import BACKENDS, Registered  # noqa: E402
from tnad._run import calls  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


BACKENDS["toy"] = Registered("toy_backend", ("toy_backend",))


DEVICE = os.getenv("TNAD_TEST_DEVICE")  # from `make test-device`


def backend_of(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


def suits_the_toy(item):
    is_contraction = item.path.parent.name in ("contraction", "large", "notation")
    return is_contraction and not item.get_closest_marker("not_on_toy")


def suits_a_device(item):
    is_general = backend_of(item) in ("torch", "jax") and not item.get_closest_marker("cpu_only")
    return is_general or item.path.name == "on_an_accelerator.py"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if backend_of(item) != "toy" or suits_the_toy(item)]
    if DEVICE:
        items[:] = filter(suits_a_device, items)
    for item in items:
        if item.get_closest_marker(f"slow_on_{backend_of(item)}"):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk through all of torch and jax


@pytest.fixture(params=["numpy", "torch", "jax", "toy"])
def backend(request, monkeypatch):
    """Runs a test once on each backend, chosen by name."""
    if request.param == "toy":  # a test ends where it comes to derivatives
        monkeypatch.setattr("toy_backend.ToyBackend._lacks", lambda _, what: pytest.skip(what))
    device = DEVICE and device_named(request.param, DEVICE, needs_doubles=True)
    with tnad.config(backend=request.param, device=device):
        yield request.param


@pytest.fixture
def fresh_runners():
    """Keeps what is compiled under a test's patches apart from what other tests compile."""
    calls._runners.clear()
    yield
    calls._runners.clear()


@pytest.fixture
def in_workspace(monkeypatch, fresh_runners):
    """Makes torch use a workspace even for a lone temporary, as it does for very large ones."""
    monkeypatch.setattr("tnad._backends.torch.reverse.HUGE_PAGES_FROM", 0)


@pytest.fixture(params=["small", "large", "in a workspace"])
def is_large(request):
    """Runs a test on small arrays, and on large ones with each way of allocating."""
    if request.param == "in a workspace":
        request.getfixturevalue("in_workspace")
    return request.param != "small"
