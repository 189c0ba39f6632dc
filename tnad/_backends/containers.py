"""Registers tnad's containers with each framework, once the user has imported it."""

import sys
from importlib import import_module
from importlib.util import find_spec

from tnad._blocks.structure import BlockSparse
from tnad._config import BACKENDS

_waiting = set(BACKENDS)


def introduce_containers() -> None:
    for name in [x for x in _waiting if sys.modules.get(x) and BlockSparse.__subclasses__()]:
        _waiting.discard(name)
        if find_spec(module := BACKENDS[name].module.rpartition(".")[0] + ".trees"):
            for kind in BlockSparse.__subclasses__():
                import_module(module).register(kind)
