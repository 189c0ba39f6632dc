"""Builds the compiled parts. If one fails to build, tnad is installed without it."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

keys = Extension("tnad._run._keys", ["tnad/_run/keys.c"], py_limited_api=True, optional=True)
kernel = Extension(
    "tnad._kernel._compiled",
    sources=["tnad/_kernel/module.cpp"],
    depends=sorted(glob("tnad/_kernel/*.hpp")),
    extra_compile_args=[
        *("-std=c++17", "-O2", "-falign-loops=64", "-g0", "-fno-exceptions", "-fvisibility=hidden"),
        *("-ffp-contract=fast", "-fopenmp-simd"),  # the second links to no OpenMP library
    ],
    py_limited_api=True,
    optional=True,
)

has_kernel = sys.platform == "linux" and platform.machine() == "x86_64"
setup(
    ext_modules=[keys, kernel] if has_kernel else [keys],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
