"""The categories of this library's warnings, for `warnings.filterwarnings`."""

import inspect
import warnings

import torch

__all__ = [
    "CalibrationWarning",
    "ConvergenceWarning",
    "InputWarning",
    "UnreachedWarning",
    "UnusedOptionWarning",
]

# A warning points at the nearest line outside these packages.
_BETWEEN = ("pyg_ctxdiff", "torch", "torch_geometric", "sklearn", "joblib")


class CalibrationWarning(UserWarning):
    """The labels are all of one class, so they cannot tell how often a class is right."""


class ConvergenceWarning(UserWarning):
    """An iteration ran out of steps, so its result is rough."""


class InputWarning(UserWarning):
    """The input is valid, but probably does not say what you meant."""


class UnreachedWarning(UserWarning):
    """Some nodes are not connected to any labelled node, so they get no class."""


class UnusedOptionWarning(UserWarning):
    """An option has no effect in the mode that you chose."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in the library the cause was found."""
    if torch.compiler.is_compiling():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unused(reason: str, **given: bool) -> None:
    """Warn of the options that were given, though they have no effect for this `reason`."""
    for name in given:
        if given[name]:
            warn(f"'{name}' has no effect {reason}", UnusedOptionWarning)
