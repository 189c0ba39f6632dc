"""Every way of running a program reads the one table of instructions."""

import numpy as np
import pytest
from checks import assert_close

import tnad
from tnad._backends.selection import backend_for
from tnad._network.network import Network
from tnad._planner.device import NUMPY
from tnad._planner.programs import Programs
from tnad._planner.staging import Task, sliced_program
from tnad._program.generate import generated
from tnad._program.interpret import Interpreter
from tnad._program.table import Call, Mode

A, B = np.random.default_rng(0).normal(size=(2, 6, 6))
PRODUCT = Network(((0, 1), (1, 2)), (0, 2), (6, 6, 6), (False, False), ((0, 1),))


def table_with_a_new_instruction(program):
    """Each matrix product becomes a `tropical` one, which only this table knows."""
    backend = backend_for()

    class Extended(backend.instructions):
        def tropical(self, instruction):
            def tropical(a, b):
                return backend.max(a[:, :, None] + b[None], axis=(1,), keepdims=False)

            return Call(tropical)

    renamed = [x._replace(kind=x.kind.replace("matmul", "tropical")) for x in program.instructions]
    return Extended(backend, program._replace(instructions=tuple(renamed)), Mode.TRACED)


def tropical(a, b):
    return (a[:, :, None] + b).max(1)


@pytest.mark.parametrize("runner", [generated, Interpreter])
def test_a_new_instruction_needs_one_method(backend, runner):
    program = Programs(PRODUCT, ("float64",) * 2, "float64").value(NUMPY)
    run = runner(table_with_a_new_instruction(program))
    assert_close(run(tnad.asarray(A), tnad.asarray(B)), tropical(A, B))


def test_and_then_runs_in_slices(backend):
    program = sliced_program(PRODUCT, ((0, 3),), Task((2,), ("float64",) * 3, NUMPY))
    interpreter = Interpreter(table_with_a_new_instruction(program))
    arrays, span = [tnad.asarray(A), tnad.asarray(B)], program.loop.span
    if backend == "jax":
        from tnad._backends.jax.loop import traced_loop

        (found,) = traced_loop(interpreter, arrays)
    else:
        frame = interpreter.frame(arrays)
        frame.run(range(span.start))
        frame.run_slices(range(2), keeps_views=False)
        frame.run(range(span.stop, len(program.instructions)))
        (found,) = frame.results()
    assert_close(found, tropical(A, B))
