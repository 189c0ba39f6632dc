"""Flags, by which a derivative rule reports that its result may be wrong.

The factors of a matrix have no derivative where its values tie or vanish, though a loss made of
them often has one. The rule then reports a flag. tnad's transforms record flags, and check their
result by running the function again. A framework's own transform records none, so there a grave
flag is an error.

A flag is an integer, so that compiled code can carry it. Of two, the larger is the more severe.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from tnad._errors import DerivativeError

Code = Any  # a flag, or an array of them, which may be traced or batched

SEVERITY_UNIT = 1 << 16


class Severity(IntEnum):
    DROPPED = 0  # the rule is right for as long as dropped values stay dropped
    GAUGE = 1  # the rule is right in a gauge of its own, which nearby points do not share
    MILD = 2  # it is right for the losses that it is meant for
    GRAVE = 3  # it may be wrong for any loss
    LIMIT = 4  # a transform has replaced the rule's result by a limit from nearby points
    CONSTANT = 5  # likewise, by one that carries no further derivative
    FINAL = 6  # no transform can help


class _Flag(NamedTuple):
    cause: str
    remedy: str
    error: type[Exception]


_numbers = itertools.count(1)
_described: dict[int, _Flag] = {}


@cache
def flag(
    severity: Severity, cause: str, remedy: str, error: type[Exception] = DerivativeError
) -> int:
    """The number of a flag. `cause` names the function, and `remedy` the way out."""
    number = next(_numbers)
    _described[number] = _Flag(cause, remedy, error)
    return int(severity) * SEVERITY_UNIT + number


def with_severity(code: Code, severity: Severity) -> Code:
    return code % SEVERITY_UNIT + int(severity) * SEVERITY_UNIT


def is_at_least(code: Code, severity: Severity) -> Code:
    return code >= int(severity) * SEVERITY_UNIT


def worst(*codes: Code) -> Code:
    """The most severe of these flags, which may be traced. Zero is no flag."""
    result = codes[0]
    for code in codes[1:]:
        result = result + (code - result) * (code > result)
    return result


class Recorder:
    """The flags that one run of a transformed function has reported, and what else it has done.

    Attributes:
        is_probe: The run is at a point that the user did not choose, where a matrix that should be
            Hermitian may not quite be.
        needs_guards: The results may be factors, so reruns cannot judge every cotangent.
        has_stop: The function has used `stop_gradient`, so its derivative need not be its slope.
        has_solver: Its values are only as good as an iteration's tolerance.
        has_high_cutoff: It has dropped values that a rerun must not lift past their cutoff.
        is_second_order: It takes a derivative itself, which was flagged.
        is_compiled: A flag came from compiled code, which may hide any of the above.
        is_forward: The run is a `jvp`'s, which pushes tangents also where no result needs them.
        missing: The error of a rule that had no tangent to give, and gave NaN.
    """

    def __init__(self, is_probe: bool = False) -> None:
        self.is_probe = is_probe
        self.worst: Code = 0
        self.needs_guards = self.has_stop = self.has_solver = self.has_high_cutoff = False
        self.is_second_order = self.is_compiled = self.is_forward = False
        self.missing: DerivativeError | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recorders: list[Recorder] = []
        self.rate = ""  # which of the `Rates` the running backward pass measures
        self.truncations = 0  # so far; `fixed_point` advises on them only if its step adds some


running = _Thread()


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    rate, running.rate = running.rate, ""
    running.recorders.append(recorder)
    try:
        yield
    finally:
        running.recorders.pop()
        running.rate = rate


def note(trait: str) -> None:
    """Sets this attribute in the recorders of all running transforms."""
    for recorder in running.recorders:
        setattr(recorder, trait, True)


def is_probing() -> bool:
    return any([recorder.is_probe for recorder in running.recorders])


def postpone(error: DerivativeError) -> None:
    """Leaves the error to the running `jvp`s, to raise if a result needs the missing tangent."""
    if not running.recorders or not all(x.is_forward or x.is_probe for x in running.recorders):
        raise error
    for recorder in running.recorders:
        recorder.missing = error


def needs_guards() -> bool:
    """Whether rules must check their cotangents, as no transform will check the whole loss."""
    return not running.recorders or running.recorders[-1].needs_guards


def report(code: int, recorders: Sequence[Recorder]) -> None:
    """Records a flag. If there is no recorder, a grave one raises."""
    if is_at_least(code, Severity.FINAL):
        cause, remedy, error = _described[code % SEVERITY_UNIT]
        raise error(f"{cause}; {remedy}")
    for recorder in recorders:
        recorder.worst = worst(recorder.worst, code)
    if not recorders and is_at_least(code, Severity.GRAVE):
        cause, remedy, error = _described[code % SEVERITY_UNIT]
        raise error(
            f"{cause}, so the framework's own transform cannot differentiate it here. Use "
            f"tnad.grad and its kin, which find the derivative if there is one, or {remedy}"
        )


def refusal(code: int) -> DerivativeError:
    """The error of a transform whose check of a flagged derivative has failed."""
    cause, remedy, _ = _described[code % SEVERITY_UNIT]
    return DerivativeError(
        f"the function has no derivative here, or none that can be had: {cause}, and the slopes "
        "at nearby points do not agree. That may be due to the decomposition, or to a kink, a jump "
        f"or noise elsewhere in the function. Move off this point, or {remedy}. If you know that "
        "the rules' own derivative is right, use tnad.config(check_ties=False)"
    )
