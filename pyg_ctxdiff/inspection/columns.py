"""One attribute of all nodes or edges, as networkx holds it and as a `Data` does."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff.inspection import components
from pyg_ctxdiff.inspection.origin import Form
from pyg_ctxdiff.inspection.values import ABSENT, as_array, objects, same

_NUMBERS = (int, float, np.bool_, np.integer, np.floating)
_ARRAYS = (np.ndarray, Tensor)
_CONTAINERS: dict[str, Callable[[np.ndarray], Iterable[Any]]] = {
    "list": np.ndarray.tolist,
    "tuple": lambda array: map(tuple, array.tolist()),
    "ndarray": np.copy,
    "Tensor": torch.tensor,
}


def from_rows(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """Each attribute's values, with `ABSENT` where a row has none."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name, ABSENT) for row in rows] for name in names}


def to_rows(columns: Mapping[Any, np.ndarray], kept: np.ndarray) -> Iterable[dict[Any, Any]]:
    """A dictionary of attributes for each of the rows that the mask keeps."""
    values = [column[kept].tolist() for column in columns.values()]
    rows = zip(*values, strict=True) if values else repeat((), kept.sum())
    pairs = map(zip, repeat(list(columns)), rows)
    if any(column.dtype == object for column in columns.values()):
        return ({name: value for name, value in row if value is not ABSENT} for row in pairs)
    return map(dict, pairs)


def pack(level: str, columns: dict[Any, list[Any]], fills: Mapping) -> list[tuple[Any, Form]]:
    """Each attribute as a tensor or else a list, with the form that undoes that."""
    packed, columns = [], dict(columns)
    for name, (shape, keys) in components.find(columns).items():
        flat = _filled(chain.from_iterable(columns[key] for key in keys), None)
        value = _stacked(flat)
        if isinstance(value, Tensor) and value.dim() == 1 and _is_exact(flat, value, equal=True):
            value = value.view(*shape, -1).movedim(-1, 0).contiguous()
        elif all(type(item) is str for item in flat):
            value = np.moveaxis(objects(flat).reshape(*shape, -1), -1, 0).tolist()
        else:
            continue
        packed.append((value, _form(level, name, "components")))
        for key in keys:
            del columns[key]
    return [_pack(level, name, columns[name], fills.get(name)) for name in columns] + packed


def unpack(name: str, value: Any, form: Form | None) -> dict[Any, np.ndarray]:
    """The inverse of `pack`, as vectors. Without a form, arrays are cut into components."""
    if form is None or form["container"] == "components":
        name = name if form is None else str(form["name"])
        if not isinstance(value, Tensor):
            with suppress(TypeError):
                return components.split(name, as_array(name, value))
            return {name: _present(value)}
        return components.split(name, as_array(name, value))

    given, container = form["given"], form["container"]
    if given is not None and same(_stacked(_refilled(form)), value):
        column = _present(given)
        column[form["nones"]] = None
    elif isinstance(value, Tensor):
        column = as_array(name, value)
        if column.ndim > 1:
            flat = column.ndim == 2 or container != "tuple"
            column = objects(_CONTAINERS[container if flat else "list"](column))
    else:
        column = _present(value)
    return {form["name"]: column}


def _pack(level: str, name: Hashable, values: list[Any], fill: Any) -> tuple[Any, Form]:
    kinds = set(map(type, values))
    filled = _filled(values, fill) if object in kinds else values
    value, kind = _stacked(filled), type(filled[0]).__name__
    form = _form(level, name, kind if kind in _CONTAINERS else "list")
    if isinstance(value, Tensor):
        exact = object not in kinds and _is_exact(values, value)
    else:
        exact = kinds <= {str, int, float, bool} | ({object} if fill is None else set())
    if not exact:
        nones = [row for row, item in enumerate(values) if item is None]
        form.update({"given": _filled(values, None), "nones": nones, "fill": fill})
    return value, form


def _form(level: str, name: Hashable, container: str) -> Form:
    return Form(level=level, name=name, container=container, given=None, nones=[], fill=None)


def _stacked(values: list[Any]) -> Tensor | list[Any]:
    """Floats become float32, unless that would round them."""
    if not all(issubclass(k, (*_NUMBERS, *_ARRAYS, list, tuple)) for k in set(map(type, values))):
        return values
    try:
        tensor = torch.from_numpy(as_array("values", values))
    except TypeError:
        return values
    fits = tensor.is_floating_point() and ((tensor.float() == tensor) | tensor.isnan()).all()
    return tensor.float() if fits else tensor


def _is_exact(values: list[Any], tensor: Tensor, equal: bool = False) -> bool:
    """Whether the tensor gives the values back: with their types, or just `equal`."""
    kinds = set(map(type, values))
    if kinds in ({list}, {tuple}) and tensor.dim() == 2:
        kinds = set(map(type, chain.from_iterable(values)))
    elif len(kinds) == 1 and kinds <= set(_ARRAYS):
        return len({value.dtype for value in values}) == 1
    if len(kinds) == 1:
        (kind,) = kinds
        if kind in (bool, float) or issubclass(kind, np.generic):
            return True
        return kind is int and tensor.dtype == torch.long
    return equal and same(tensor, values)


def _filled(values: Iterable[Any], fill: Any) -> list[Any]:
    return [fill if value is ABSENT else value for value in values]


def _refilled(form: Form) -> list[Any]:
    nones, given = set(form["nones"]), enumerate(form["given"] or ())
    return [form["fill"] if v is None and row not in nones else v for row, v in given]


def _present(values: Iterable[Any]) -> np.ndarray:
    return objects(ABSENT if value is None else value for value in values)
