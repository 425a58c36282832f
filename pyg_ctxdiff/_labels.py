"""The one reader of the labels that people give: in any container, and with any mark for none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
from torch import Tensor

from pyg_ctxdiff.exceptions import InputWarning, warn

# What a missing value turns into as text. The first never name a class, and the others might.
_PRINTED_GAPS = ("nan", "NaN", "<NA>", "NaT")
POSSIBLE_GAPS = ("None", "null", "NULL", "NA", "N/A", "n/a", "#N/A", "?")
_WHOLE = re.compile(r"(-?\d+)(?:\.0+)?")


def read_labels(name: str, column: Any, classes: Collection[Any] | None = None) -> list[Any]:
    """Each entry as a Python value, exactly, or None where it has no label.

    Args:
        name: What messages call the column.
        column: A sequence, an array, a tensor, or a column of pandas, polars or pyarrow.
        classes: Those that are known already. Without them, the column must show which of its
            values are classes.
    """
    values, dtype = _entries(name, column)
    try:
        counts = Counter(values)
    except TypeError:
        bad = next(value for value in values if not isinstance(value, Hashable))
        raise TypeError(f"each label in '{name}' must be hashable (got {bad!r})") from None
    known = set() if classes is None else set(classes)
    present = Counter({v: n for v, n in counts.items() if v in known or not is_missing(v)})
    for marker in _markers(name, present, len(values), dtype, None if classes is None else known):
        del present[marker]
    _check_precision(name, present, dtype)
    spelling = _spellings(name, present, known)
    return [spelling.get(value, value) if value in present else None for value in values]


def is_missing(value: Any) -> bool:
    """`None`, NaN, pandas' NA and NaT, and text that is blank or is one of those, printed."""
    if isinstance(value, str):
        return value.strip() in ("", *_PRINTED_GAPS)
    return value is None or str(value == value) != "True"


def plain(value: Any) -> Any:
    """A tensor, an array or a NumPy scalar as Python's own numbers and lists."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":  # Not times.
        return value.tolist()
    return value.tolist() if isinstance(value, Tensor) else value


def _entries(name: str, column: Any) -> tuple[list[Any], str]:
    """The values, and the name of their type. NumPy would round ids, and lose nulls."""
    if not isinstance(column, list | tuple) and not hasattr(column, "dtype"):
        if (
            len(titles := list(getattr(column, "column_names", getattr(column, "columns", []))))
            == 1
        ):
            column = column[titles[0]]
        elif titles:
            raise ValueError(f"'{name}' must be one column (got {titles})")
    if len(shape := tuple(getattr(column, "shape", ()))) > 1:
        if shape[1:] != (1,):
            raise ValueError(f"'{name}' should be a 1d array of labels (got shape {shape})")
        column = column[:, 0]
    dtype = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method) and not dtype.startswith(("datetime64", "timedelta64")):
            column = getattr(column, method)()
            break
    if not isinstance(column, Iterable):
        raise ValueError(f"'{name}' should be a 1d array of labels (got {column!r})")
    return [plain(value) for value in column], dtype


def _markers(name: str, present: Counter, size: int, dtype: str, known: set | None) -> list[Any]:
    """The values that stand for no label, beside the missing ones."""
    minus = [v for v in present if _whole(v) == -1 and v not in (known or ())]
    others = present.keys() - minus
    has_gaps = present.total() < size
    for value in others - (known or set()):
        wrapped = _is_wrapped(value, dtype, others)
        if (wrapped or tidy(value) in POSSIBLE_GAPS) and (
            not (has_gaps or minus) or 2 * present[value] > size
        ):
            origin = f"-1 becomes in {dtype}" if wrapped else "a missing value becomes as text"
            raise ValueError(
                f"'{name}' holds {value!r} {present[value]:,} times, which is what {origin}. If "
                "that means unlabelled, use -1 in a signed type, or None; if it is a class, "
                + ("convert the labels to a wider type" if wrapped else "give it another name")
            )
    among_words = any(isinstance(value, str) and _whole(value) is None for value in others)
    if not minus or known is not None or among_words:
        return minus
    if others == {1}:
        if not has_gaps:
            warn(
                f"'{name}' holds only -1 and 1, which are read as two classes; to mark unlabelled "
                "rows beside a single class, use NaN",
                InputWarning,
            )
        return []
    if has_gaps and 2 * sum(map(present.get, minus)) <= present.total():  # type: ignore[arg-type]
        return []
    if has_gaps:
        warn(
            f"Most of '{name}' is -1, which is read as unlabelled, as its missing values are; if "
            "it is a class, give it another number",
            InputWarning,
        )
    return minus


def _is_wrapped(value: Any, dtype: str, others: Collection[Any]) -> bool:
    """Whether it is -1 in an unsigned type. A mask of 0 and 255 is not, nor are 256 classes."""
    bits = re.search(r"(?<!indices=)uint(\d+)", dtype)
    largest = bits is not None and value == 2 ** int(bits[1]) - 1
    return largest and len(others) > 2 and value - 1 not in others


def _check_precision(name: str, present: Counter, dtype: str) -> None:
    digits = {"16": 11, "32": 24}.get(dtype[-2:], 24 if dtype == "float" else 53)
    for value in present:
        if isinstance(value, float) and 2**digits <= abs(value) < np.inf:
            raise ValueError(
                f"'{name}' holds the float {value:.0f}, so large that ids near it were rounded to "
                "one; read the labels as text, or as integers with gaps, such as pandas' Int64"
            )


def _spellings(name: str, present: Counter, known: set) -> dict[str, str]:
    """Texts that differ only in spaces or in Unicode's form become the commonest of them."""
    texts = [value for value in present if isinstance(value, str)]
    texts.sort(key=lambda text: (-present[text], len(text), text))
    first: dict[Any, str] = {_folded(label): label for label in known if isinstance(label, str)}
    spelling = {}
    for text in texts:
        spelling[text] = usual = text if text in known else first.setdefault(_folded(text), text)
        if tidy(usual) != tidy(text):
            raise ValueError(
                f"'{name}' has the label {text!r} beside {usual!r}. If they are one class, spell "
                "them alike; if they are two, number the classes, or give them unlike names"
            )
    return spelling


def tidy(value: Any) -> Any:
    """A text without the differences that nobody sees. Any other value stays."""
    if not isinstance(value, str):
        return value
    visible = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", value))
    return " ".join(visible.split())


def _folded(text: str) -> str:
    whole = _WHOLE.fullmatch(key := tidy(text))
    return whole[1] if whole else key.casefold()


def _whole(value: Any) -> int | None:
    """The whole number that a value is, or spells."""
    whole = _WHOLE.fullmatch(str(value).strip()) if isinstance(value, str | int | float) else None
    return int(whole[1]) if whole else None
