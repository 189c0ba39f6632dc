"""`show_config`: what tnad has found on this machine."""

import platform
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any

from tnad._backends.backend import Backend
from tnad._backends.selection import backend_named
from tnad._backends.workspace import MOST_BYTES
from tnad._config import BACKENDS, get_backend
from tnad._kernel import requests
from tnad._schedule.formatting import in_bytes
from tnad._schedule.limits import machine_limit, usable_cores

_PACKAGES = ("tnad", "scipy", "autograd", "autoray", "opt_einsum")
_INSTRUCTIONS = {16: "NEON", 32: "AVX2", 64: "AVX-512"}


def show_config(mode: str = "stdout") -> dict[str, Any] | None:
    """Show versions, devices, threads, the memory limit, and whether the kernel is in use.

    It imports every backend that is installed.

    Args:
        mode: "stdout" prints them, and "dicts" returns them. There, for example,
            `["kernel"]["numpy"]["used"]` is a boolean, and `"reason"` beside it says why not.
    """
    if mode not in ("stdout", "dicts"):
        raise ValueError(f"mode must be 'stdout' or 'dicts', not {mode!r}")
    names = [name for name, entry in BACKENDS.items() if find_spec(entry.packages[0])]
    backends = {name: backend_named(name) for name in names}
    found = {
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in (*_PACKAGES, *names)},
        "platform": platform.platform(),
        "backend": get_backend(),
        "devices": {name: backend.devices() for name, backend in backends.items()},
        "threads": {"cores": usable_cores()}
        | {name: backend.threads() for name, backend in backends.items()},
        "memory": {"limit": machine_limit().nbytes, "workspaces": MOST_BYTES},
        "kernel": {name: _kernel(backend) for name, backend in backends.items()},
    }
    if mode == "dicts":
        return found
    for topic, facts in found.items():
        print(f"{topic}:", *([] if isinstance(facts, dict) else [facts]))
        for name, fact in facts.items() if isinstance(facts, dict) else ():
            print(f"  {name}: {_in_words(topic, fact)}")
    return None


def _kernel(backend: Backend) -> dict[str, Any]:
    if reason := backend.why_no_kernel():
        return {"used": False, "reason": reason}
    vectors = _INSTRUCTIONS[requests.VECTOR_BYTES]
    return {"used": True, "reason": None, "instructions": vectors, "pool": backend.kernel_pool}


def _in_words(topic: str, fact: Any) -> str:
    if topic == "kernel" and fact["used"]:
        return f"in use, with {fact['instructions']}, on {fact['pool']} threads"
    if topic == "kernel":
        return f"not in use: {fact['reason']}"
    return in_bytes(fact) if topic == "memory" else ", ".join(fact) if topic == "devices" else fact


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"
