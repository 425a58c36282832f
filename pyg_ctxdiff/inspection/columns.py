"""Tensors as columns of plain Python values, which every graph file format can hold.

An attribute with several numbers per row becomes the columns `x[0]`, `x[1]`, … or `x[0,0]`, …
Users store files with these names, so they must not change.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

_COMPONENT = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")


def as_array(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged list.
        array = np.array(None)
    if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
        array = np.asarray(value, dtype=object)  # NumPy would turn any numbers into strings.
    strings = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    if array.dtype.kind not in "biufU" and not strings:
        raise TypeError(f"'{name}' must hold real numbers or strings; leave it out with 'exclude'")
    return array


def to_rows(arrays: Mapping[str, np.ndarray], num_rows: int) -> list[dict[str, Any]]:
    """Turn arrays `[rows, *]` into a dictionary of plain values per row."""
    rows: list[dict[str, Any]] = [{} for _ in range(num_rows)]
    for name, array in arrays.items():
        places = (",".join(map(str, place)) for place in np.ndindex(array.shape[1:]))
        keys = [f"{name}[{place}]" if place else name for place in places]
        for row, values in zip(rows, array.reshape(num_rows, len(keys)).tolist(), strict=True):
            row.update(zip(keys, values, strict=True))
    return rows


def from_rows(rows: list[Mapping[str, Any]], kind: str) -> dict[str, Any]:
    """The inverse of `to_rows`: a tensor for each attribute of numbers, and else a list."""
    parts: dict[str, dict[tuple[int, ...], list[Any]]] = defaultdict(dict)
    for key in dict.fromkeys(key for row in rows for key in row):
        if any(key not in row for row in rows):
            raise ValueError(
                f"the attribute {key!r} is on some {kind}s of 'graph' but not on all; "
                f"give the others a value, or a default as graph.graph['{kind}_default']"
            )
        match = _COMPONENT.fullmatch(str(key))
        name, place = (match[1], tuple(map(int, match[2].split(",")))) if match else (str(key), ())
        parts[name][place] = [row[key] for row in rows]
    return {name: _assemble(name, columns) for name, columns in parts.items()}


def _assemble(name: str, columns: dict[tuple[int, ...], list[Any]]) -> Any:
    places = sorted(columns)
    shape = [index + 1 for index in places[-1]]
    if len(places) != np.prod(shape) or any(len(a) != len(b) for a, b in pairwise(places)):
        raise ValueError(f"'graph' has only some of the components of the attribute {name!r}")
    try:
        array = np.array([columns[place] for place in places]).swapaxes(0, 1)
    except ValueError:  # Ragged lists, from a graph that was made elsewhere.
        return columns[places[0]]
    array = array.reshape(len(array), *shape, *array.shape[2:])
    if array.dtype.kind not in "biuf":
        return array.tolist()
    tensor = torch.as_tensor(array).contiguous()
    fits = tensor.is_floating_point() and ((tensor.float() == tensor) | tensor.isnan()).all()
    return tensor.float() if fits else tensor
