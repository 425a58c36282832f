"""The cells of one column, as numbers or as the names of categories."""

import datetime as dt
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pyg_ctxdiff._labels import POSSIBLE_GAPS, is_missing, plain, tidy

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH, _TIME = re.compile(r"(19|20)\d\d-\d\d"), re.compile(r"\d\d:\d\d(:[\d.]+)?")
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)


class Cells:
    """A column of pandas, polars, pyarrow or NumPy.

    Attributes:
        is_declared: Whether its type says that it holds categories.
        is_number: Whether it is stored as numbers.
        may_be_ids: False for floats and times, which are measurements even if they are whole.
        values: Its distinct values, unless it is stored as numbers or times.
    """

    def __init__(self, name: Any, column: Any) -> None:
        dtype = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
        self.name, self.is_declared = name, bool(re.match("categor|enum|dictionary", dtype))
        array = column.to_pylist() if dtype.startswith("dictionary") else column
        array = np.asarray(array)
        self._array, self.values = array, None
        self.is_number = array.dtype.kind in "biuf" and not self.is_declared
        self.may_be_ids = array.dtype.kind not in "fmM"
        if array.ndim == 1 and array.dtype.kind in "biufmM" and not self.is_declared:
            return
        places: dict[Any, int] = {}
        try:
            self._index = np.array([places.setdefault(cell, len(places)) for cell in array], int)
        except TypeError:
            raise TypeError(
                f"each cell of the column {name!r} must be a string, a number or a time; give the "
                "entries of a list or a vector a column each"
            ) from None
        self.values = [plain(value) for value in places]

    def numbers(self) -> np.ndarray:
        """Times count in seconds. What is neither a number nor a time is NaN."""
        if self.values is not None:
            return np.array([as_number(value) for value in self.values], float)[self._index]
        if self._array.dtype.kind in "mM":
            start = (
                np.datetime64(0, "s") if self._array.dtype.kind == "M" else np.timedelta64(0, "s")
            )
            return (self._array - start) / np.timedelta64(1, "s")
        return self._array.astype(float)

    def names(self) -> np.ndarray:
        """A gap's name is empty."""
        if self.values is not None:
            return np.fromiter(map(as_name, self.values), object)[self._index]
        values, index = np.unique(self._array, return_inverse=True)
        return np.fromiter(map(as_name, values), object)[index]


def as_number(value: Any) -> float:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            text = value.strip()
            if _DATE.match(text):
                value = dt.datetime.fromisoformat(text.replace("Z", "+00:00"))
            elif _MONTH.fullmatch(text):
                value = dt.date.fromisoformat(f"{text}-01")
            elif _TIME.fullmatch(text):
                value = dt.time.fromisoformat(text)
            else:
                number = float({"true": 1, "false": 0}.get(text.lower(), text))
                return number if np.isfinite(number) else np.nan
        if is_missing(value):
            return np.nan
        if isinstance(value, Real | Decimal):
            return float(value)
        if isinstance(value, dt.time):
            value = dt.datetime.combine(_EPOCH, value)
        if isinstance(value, dt.date):
            value = (
                value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
            )
            value = (value if value.tzinfo else value.replace(tzinfo=_EPOCH.tzinfo)) - _EPOCH
        if isinstance(value, dt.timedelta):
            return value.total_seconds()
    return np.nan


def as_name(value: Any) -> str:
    """Spaces and case do not tell categories apart, except in codes as short as `Aa`."""
    value = plain(value)
    if is_missing(value) or (tidy(value) in POSSIBLE_GAPS and value != "None"):
        return ""
    text = tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
    return text.casefold() if len(text) > 2 or text.lower() == "no" else text
