import os

# sparse and symmray's packed arrays would spend minutes compiling kernels for these tiny arrays.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
