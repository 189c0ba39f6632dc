"""What the physics examples share: their common options, checks on values, and their output."""

import argparse
import importlib.util
import math
from contextlib import ExitStack
from pathlib import Path

import tnad

_until_exit = ExitStack()


class Parser(argparse.ArgumentParser):
    """An argument parser with --backend, --device and --plot. Parsing chooses the first two."""

    def __init__(self, description):
        super().__init__(description=description, formatter_class=_Help)
        self.add_argument("--backend", choices=["numpy", "torch", "jax"], help="the array library")
        self.add_argument("--device", help="such as cuda; the backend is then torch by default")
        self.add_argument("--plot", type=_plot_file, metavar="FILE", help="save a plot there")

    def parse_args(self, args=None):
        options = super().parse_args(args)
        try:
            current = options.backend or tnad.get_backend()
            usual = "torch" if options.device else "numpy"
            tnad.set_backend(usual if current == "auto" else current)
        except (ImportError, ValueError) as error:
            self.error(str(error))
        if options.device:
            self.use(options.device)
        return options

    def use(self, device):
        if tnad.get_backend() == "numpy" and device != "cpu":
            self.error(f"numpy runs only on the CPU; use --backend torch or jax for {device}")
        try:
            with tnad.config(device=device):
                tnad.numpy.zeros(2)
        except (AssertionError, ImportError, RuntimeError, ValueError, IndexError) as error:
            self.error(f"{tnad.get_backend()} cannot use the device {device}: {error}")
        _until_exit.enter_context(tnad.config(device=device))


class _Help(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action):
        shown = action.default not in (None, False, argparse.SUPPRESS)
        return f"{action.help} (default: %(default)s)" if shown else action.help


def integer(low, high=math.inf):
    """An argument type: a whole number from `low` to `high`."""
    return _number(int, "a whole number", low, high)


def real(low=-math.inf, high=math.inf):
    """An argument type: a finite number from `low` to `high`."""
    return _number(float, "a finite number", low, high)


def positive(text):
    """An argument type: a finite number above zero."""
    if (value := real()(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return value


def _number(convert, kind, low, high):
    limits = [f"at least {low:g}"] * (low > -math.inf) + [f"at most {high:g}"] * (high < math.inf)
    wanted = ", ".join([kind, " and ".join(limits)]) if limits else kind

    def parse(text):
        try:
            if low <= (value := convert(text)) <= high and math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text}")

    return parse


def output_file(text):
    """An argument type: a file that can be written, checked before any long work."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder, not a file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def _plot_file(text):
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib; run: pip install matplotlib")
    path = output_file(text)
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise argparse.ArgumentTypeError(f"must end in .png, .pdf, .svg or .jpg, not {text}")
    return path


def report(name, result, reference=None, source="exact"):
    """Print a result beside its reference value, if there is one, and the error."""
    line = f"{name:<24}{float(result):>18.12f}"
    if reference is not None:
        error = float(result) - float(reference)
        line += f"   {source} {float(reference):>16.12f}   error {error:+.1e}"
    print(line, flush=True)


def figure(panels=1):
    """A figure and its list of axes, side by side. Finish with `figure.savefig(options.plot)`."""
    from matplotlib.figure import Figure

    made = Figure(figsize=(max(6, 3.6 * panels), 3.4), dpi=110, layout="constrained")
    return made, list(made.subplots(1, panels, squeeze=False)[0])
