"""From a table with columns of any type to a matrix of numbers."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import _safe_indexing  # Public, in spite of its name.

from pyg_ctxdiff.estimator.tables.cells import Cells, as_name, as_number
from pyg_ctxdiff.exceptions import InputWarning, warn

EMBED = (
    "embed it first, as with SentenceTransformer('all-MiniLM-L6-v2').encode(texts), and pass the "
    "vectors"
)
_CONVERT = "convert such cells, as with read_csv's 'decimal', 'thousands' or 'parse_dates'"
_UNSEEN = -1  # The code of a category that the fitted rows lack.
_FEWEST = 20  # Fewer values may all differ by chance.
_MOST = 0.9
_ID = re.compile(r"(?i:(^|[\W_])(id|index|rownames|unnamed: 0))$|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Schema:
    """How each column of a table is read. Stored estimators hold these fields.

    Attributes:
        kinds: `"number"`, `"category"` or `"unused"` for each column `[F]`.
        categories: The sorted names in each column of categories, by its position.
    """

    kinds: np.ndarray
    categories: dict[int, np.ndarray]

    @property
    def coded(self) -> np.ndarray:
        """The columns that hold categories."""
        return np.flatnonzero(self.kinds == "category")

    def __call__(self, X: Any) -> np.ndarray:
        return self.encode(columns_of(X))

    def encode(self, columns: list[Cells]) -> np.ndarray:
        """`[N, F]`: numbers, NaN for their gaps, and each category's place among the names."""
        parts = []
        for place, (kind, cells) in enumerate(zip(self.kinds, columns, strict=True)):
            if kind == "category":
                known = self.categories[place]
                encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=_UNSEEN)
                parts.append(encoder.fit(known[:, None]).transform(cells.names()[:, None])[:, 0])
                continue
            parts.append(numbers := cells.numbers())
            if kind == "unused":
                numbers[:] = 0
            elif np.isinf(numbers).any():
                raise ValueError(f"the column {cells.name!r} holds infinity; make it NaN or finite")
            elif odd := [
                v for v in cells.values or () if _is_notation(v) and np.isnan(as_number(v))
            ]:
                raise ValueError(
                    f"the column of numbers {cells.name!r} holds {odd[0]!r}; {_CONVERT}"
                )
        return np.stack(parts, axis=1)


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def columns_of(X: Any) -> list[Cells]:
    """Those of a DataFrame or of a matrix."""
    if not is_frame(X):
        return [Cells(place, column) for place, column in enumerate(X.T)]
    if hasattr(X, "column_names"):  # pyarrow
        return list(map(Cells, X.column_names, X.columns))
    return [Cells(name, _safe_indexing(X, place, axis=1)) for place, name in enumerate(X.columns)]


def fit_schema(columns: list[Cells]) -> Schema:
    """It warns of the columns that it leaves out."""
    kinds = [_kind(cells) for cells in columns]
    if not {"number", "category"} & set(kinds):  # Whole numbers may then be all that there is.
        kinds = ["number" if kind == "row number" else kind for kind in kinds]
    ids, texts, odd = (
        [cells.name for cells, kind in zip(columns, kinds, strict=True) if kind in wanted]
        for wanted in (("id", "row number"), ("text",), ("notation",))
    )
    notes = [f"{ids} name the rows rather than describe them"] * bool(ids)
    notes += [f"{texts} hold free text; to use it, {EMBED}"] * bool(texts)
    notes += [
        f"{odd} hold numbers or times in a notation that can be read in several ways; "
        f"{_CONVERT}, or make them categorical"
    ] * bool(odd)
    message = "The columns " + ". The columns ".join(notes)
    if len(ids) + len(texts) + len(odd) == len(columns):
        raise ValueError(f"No column of 'X' can be used. {message}")
    if notes:
        warn(f"Some columns of 'X' are left out. {message}", InputWarning)
    categories = {
        place: OrdinalEncoder().fit(cells.names()[:, None]).categories_[0]
        for place, cells in enumerate(columns)
        if kinds[place] == "category"
    }
    return Schema(
        np.array([k if k in ("number", "category") else "unused" for k in kinds]), categories
    )


def _kind(cells: Cells) -> str:
    values = [value for value in cells.values or () if as_name(value)]
    parsed = np.isfinite([as_number(value) for value in values])
    # A few words among numbers, such as "unknown", are gaps.
    if not cells.is_declared and (~parsed).sum() <= (1 - _MOST) * len(values):
        return "row number" if _counts_rows(cells) else "number"
    names = cells.names()
    count, distinct = (names != "").sum(), set(names) - {""}
    if len(distinct) < _FEWEST:
        return "category"
    words = np.median([name.count(" ") + 1 for name in distinct])
    if words >= 4 and len(distinct) > count / 2:
        return "text"
    if not cells.is_declared and np.mean([_is_notation(name) for name in distinct]) > _MOST:
        return "notation"
    return "category" if len(distinct) < _MOST * count else "text" if words >= 2 else "id"


def _counts_rows(cells: Cells) -> bool:
    """Whether they are distinct whole numbers, which are consecutive or are named as an id."""
    numbers = cells.numbers()
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < _FEWEST or (numbers % 1).any():
        return False
    steps = np.diff(np.sort(numbers))
    if _ID.search(str(cells.name)):
        return bool((steps > 0).mean() > _MOST or abs(numbers).max() > 2**53)
    return bool(steps.all() and (steps == 1).mean() > 0.5)


def _is_notation(value: Any) -> bool:
    """Such as `1,5`, `$12.50`, `7 %` or `3/4/2020 9:30`."""
    pattern = r"[-+$€£ ]*\d[\d.,/: ]*(%|€|am|pm)?"
    return isinstance(value, str) and bool(re.fullmatch(pattern, value))
