"""Builds the kernel for thin products. If that fails, tnad is installed without it."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "tnad._backends.native._compiled",
    sources=["tnad/_backends/native/module.cpp"],
    depends=sorted(glob("tnad/_backends/native/*.hpp")),
    extra_compile_args=[
        *("-std=c++17", "-O2", "-falign-loops=64", "-g0", "-fno-exceptions", "-fvisibility=hidden"),
        *("-ffp-contract=fast", "-fopenmp-simd"),  # the second links to no OpenMP library
    ],
    py_limited_api=True,
    optional=True,
)

if sys.platform == "linux" and platform.machine() == "x86_64":
    setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
else:
    setup()
