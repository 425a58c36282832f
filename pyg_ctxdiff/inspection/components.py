"""An attribute with several values a row, as the plain attributes `x[0]`, `x[1]`, … or `x[0,0]`, ….

Every graph file format can hold those. Users store files with these names, so they must not change.
"""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

_COMPONENT = re.compile(r"(.+)\[([0-9]{1,9}(?:,[0-9]{1,9})*)\]")


def split(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    """From `[rows, *]` to a vector for each component."""
    keys = _keys(name, array.shape[1:])
    return dict(zip(keys, array.reshape(len(array), len(keys)).T, strict=True))


def find(keys: Iterable[Any]) -> dict[str, tuple[tuple[int, ...], list[str]]]:
    """The attributes that have all their components among the keys: their shapes and keys."""
    places: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for key in keys:
        if isinstance(key, str) and (match := _COMPONENT.fullmatch(key)):
            places[match[1]][key] = tuple(map(int, match[2].split(",")))
    shapes = {name: tuple(index + 1 for index in max(places[name].values())) for name in places}
    return {
        name: (shape, expected)
        for name, shape in shapes.items()
        if math.prod(shape) == len(places[name])
        and set(expected := _keys(name, shape)) == places[name].keys()
    }


def stem(key: Any) -> Any:
    """The attribute that a key is a component of, or else the key."""
    match = _COMPONENT.fullmatch(key) if isinstance(key, str) else None
    return match[1] if match else key


def named(keys: Iterable[Any], names: Container[Any]) -> set[Any]:
    """The keys that are among the names, or are components of one."""
    return {key for key in keys if key in names or stem(key) in names}


def _keys(name: str, shape: tuple[int, ...]) -> list[str]:
    places = (",".join(map(str, place)) for place in np.ndindex(shape))
    return [f"{name}[{place}]" if place else name for place in places]
