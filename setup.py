"""Builds the compiled parts. If one fails to build, tnad is installed without it."""

import os
import platform
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# One build serves every Python from 3.11 on, except the free-threaded ones.
is_stable = not sysconfig.get_config_var("Py_GIL_DISABLED")
common = {
    "py_limited_api": is_stable,
    "define_macros": [("Py_LIMITED_API", "0x030B0000")] * is_stable,
    "optional": not os.getenv("CIBUILDWHEEL"),
}
keys = Extension("tnad._run._keys", ["tnad/_run/keys.c"], **common)
kernel = Extension(
    "tnad._kernel._compiled",
    sources=["tnad/_kernel/bindings/module.cpp"],
    include_dirs=["tnad/_kernel"],
    depends=sorted(glob("tnad/_kernel/**/*.hpp", recursive=True)),
    extra_compile_args=[
        *("-std=c++17", "-O2", "-falign-loops=64", "-g0", "-fno-exceptions", "-fvisibility=hidden"),
        *("-ffp-contract=fast", "-pthread"),
    ],
    **common,
)

is_posix = sys.platform in ("linux", "darwin")
has_kernel = is_posix and platform.machine() in ("x86_64", "aarch64", "arm64")
setup(
    ext_modules=[keys, kernel] if has_kernel else [keys],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if is_stable else {},
)
