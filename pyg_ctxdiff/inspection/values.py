"""The values that users keep on graphs, which may be any Python objects."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._labels import plain

ABSENT: Any = object()  # Stands where a node or an edge does not have an attribute.


def as_array(name: str, value: Any) -> np.ndarray:
    """An array of real numbers or of strings, on the host."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # A ragged list, or one of odd tensors.
        array = np.array(None)
    if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
        array = np.asarray(value, dtype=object)  # NumPy would turn any numbers into strings.
    strings = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    if array.dtype.kind not in "biufU" and not strings:
        raise TypeError(f"'{name}' must hold real numbers or strings")
    return array


def as_finite(name: str, value: Any) -> np.ndarray:
    array = as_array(name, value)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"'{name}' must hold finite numbers, and no NaN")
    return array.astype(float)


def objects(values: Iterable[Any]) -> np.ndarray:
    """A vector with one object in each place, even if they are sequences."""
    return np.fromiter(values, dtype=object)


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and value != value


def same(a: Any, b: Any) -> bool:
    """Like `==`, but NaN equals itself and a tuple equals the list that `Data.to` makes of it."""
    if a is b:
        return True
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        a, b = as_array("a", a), as_array("b", b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype.kind in "biufU":
        return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
    a, b = plain(a), plain(b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return plain(a == b) is True or (is_nan(a) and is_nan(b))


def as_names(names: str | Iterable[Any]) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def check_names(option: str, names: Iterable[Any], known: Collection[Any], owner: str) -> None:
    if missing := [name for name in names if name not in known]:
        raise ValueError(f"'{option}' names {missing}, which '{owner}' does not have")
