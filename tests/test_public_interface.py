"""The public names and signatures are promises.

After adding to them, rewrite the record with: python tests/test_public_interface.py
"""

import inspect
from pathlib import Path
from types import ModuleType

import tnad

RECORD = Path(__file__).with_name("public_interface.txt")


def described(name, item):
    if isinstance(item, ModuleType):
        for member in sorted(item.__all__):
            yield from described(f"{name}.{member}", getattr(item, member))
    elif inspect.isclass(item):
        yield name
        if item.__module__.startswith("tnad"):
            members = {*vars(item), *getattr(item, "__annotations__", ())}
            for member in sorted(x for x in members if x == "__call__" or x[0] != "_"):
                value = getattr(item, member, None)
                yield from described(f"{name}.{member}", value if callable(value) else None)
    elif callable(item):
        signature = inspect.signature(item)
        bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
        yield f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    else:
        yield name


def test_the_interface_is_as_recorded():
    assert list(described("tnad", tnad)) == RECORD.read_text(encoding="utf-8").splitlines()


def test_nothing_else_looks_public():
    for module in (tnad, tnad.linalg, tnad.mps, tnad.numpy, tnad.symmetric):
        assert {name for name in vars(module) if name[0] != "_"} == set(module.__all__)


if __name__ == "__main__":
    RECORD.write_text("\n".join(described("tnad", tnad)) + "\n", encoding="utf-8")
