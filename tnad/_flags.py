"""How a derivative rule says that it may have lost something.

The factors of a matrix have no derivative where its values tie or vanish, though a loss made of
them often has one. The rule then reports a *flag*. One of tnad's transforms *listens*, and checks
its result by running the function again. Under a framework's own transform nobody listens, and a
grave flag is an error.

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

SEVERITY_UNIT = 1 << 16


class Severity(IntEnum):
    GAUGE = 1  # the rule is right in a gauge of its own, which nearby points do not share
    MILD = 2  # it is right for the losses that it is meant for
    GRAVE = 3  # it may be wrong for any loss
    LIMIT = 4  # a transform has replaced the rule's result by a limit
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


def with_severity(code: Any, severity: Severity) -> Any:
    return code % SEVERITY_UNIT + int(severity) * SEVERITY_UNIT


def is_at_least(code: Any, severity: Severity) -> Any:
    return code >= int(severity) * SEVERITY_UNIT


def worst(*codes: Any) -> Any:
    """Of flags that may be traced. Zero is no flag."""
    result = codes[0]
    for code in codes[1:]:
        result = result + (code - result) * (code > result)
    return result


class Recorder:
    """What one run of a transformed function has reported.

    Attributes:
        is_probe: The run is at a point that the user did not choose, where a matrix that should be
            Hermitian may not quite be.
        needs_guards: The results may be factors, so reruns cannot judge every cotangent.
        has_stop: The function has used `stop_gradient`, so its derivative need not be its slope.
        has_solver: Its values are only as good as an iteration's tolerance.
        has_high_cutoff: It has dropped values that a rerun must not lift past their cutoff.
        is_second_order: It takes a derivative itself, which was flagged.
        is_compiled: A flag came from compiled code, which may hide any of the above.
    """

    def __init__(self, is_probe: bool = False) -> None:
        self.is_probe = is_probe
        self.worst: Any = 0
        self.needs_guards = self.has_stop = self.has_solver = self.has_high_cutoff = False
        self.is_second_order = self.is_compiled = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recorders: list[Recorder] = []
        self.rate = ""  # which of the `Rates` the running backward pass measures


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
    """Tells all the running transforms of a trait of their function."""
    for recorder in running.recorders:
        setattr(recorder, trait, True)


def is_probing() -> bool:
    return any([recorder.is_probe for recorder in running.recorders])


def needs_guards() -> bool:
    """Whether rules must check their cotangents, as no transform will check the whole loss."""
    return not running.recorders or running.recorders[-1].needs_guards


def report(code: int, recorders: Sequence[Recorder]) -> None:
    """Tells a flag to these recorders. With none, a grave one raises."""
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
    """The error of a transform that could not settle a flag."""
    cause, remedy, _ = _described[code % SEVERITY_UNIT]
    return DerivativeError(
        f"the function has no derivative here, or none that can be had: {cause}, and the slopes "
        "at nearby points do not agree. That may be due to the decomposition, or to a kink, a jump "
        f"or noise elsewhere in the function. Move off this point, or {remedy}. If you know that "
        "the rules' own derivative is right, use tnad.config(check_ties=False)"
    )
