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
# Such as 1,5 and $12.50, 12 kg and <5, or 3/4/2020 9:30 and 05-Mar-20.
_NOTATION = re.compile(
    r"([-+<>$€£ ]|[a-z]{3} )*\d([\d.,/: -]|(?<=[ -])[a-z]{3}(?=[ -]))*([%€]|[a-z]{1,3})?"
)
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

    def extended(self, rows: np.ndarray, X: Any) -> tuple["Schema", np.ndarray] | None:
        """A schema that knows the categories of `X` too, and the encoded `rows` under its codes.

        It is None if there are no new ones. A column that was empty may turn out to hold some.
        """
        kinds, categories, recoded = self.kinds.astype(object), dict(self.categories), {}
        for place, cells in enumerate(columns_of(X)):
            known, codes = categories.get(place), rows[:, place]
            if kinds[place] == "number" and not cells.is_number and _kind(cells) == "category":
                if np.isnan(codes).all():
                    known, codes = np.array([""], object), np.zeros(len(rows))
                elif len(set(cells.names()[np.isnan(cells.numbers())]) - {""}) > 1:
                    raise ValueError(
                        f"the column {cells.name!r} held numbers so far, and now holds words; "
                        "call fit on all rows"
                    )
            if known is not None and (new := _codes(cells.names(), known) == _UNSEEN).any():
                kinds[place], categories[place] = "category", np.union1d(known, cells.names()[new])
                recoded[place] = np.searchsorted(categories[place], known)[codes.astype(int)]
        if not recoded:
            return None
        rows = rows.astype(float)
        rows[:, list(recoded)] = np.column_stack(list(recoded.values()))
        return Schema(kinds.astype(str), categories), rows

    def encode(self, columns: list[Cells]) -> np.ndarray:
        """`[N, F]`: numbers, NaN for their gaps, and each category's place among the names."""
        parts = []
        for place, (kind, cells) in enumerate(zip(self.kinds, columns, strict=True)):
            if kind == "category":
                parts.append(_codes(cells.names(), self.categories[place]))
                continue
            parts.append(numbers := cells.numbers())
            if kind == "unused":
                numbers[:] = 0
            elif np.isinf(numbers).any():
                raise ValueError(f"the column {cells.name!r} holds infinity; make it NaN or finite")
            elif odd := _unread(cells):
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
    notes = [f"{ids} name the rows; to keep whole numbers, make them floats"] * bool(ids)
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


def _codes(names: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A reader may have made the number 1 of the name `01`, in a file where no name is a word."""
    spelled = {as_name(as_number(name)): name for name in known} | {name: name for name in known}
    spelled[""] = ""
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=_UNSEEN)
    names = np.fromiter((spelled.get(name, name) for name in names), object)
    return encoder.fit(known[:, None]).transform(names[:, None])[:, 0]


def _kind(cells: Cells) -> str:
    values = [value for value in cells.values or () if as_name(value)]
    parsed = np.isfinite([as_number(value) for value in values])
    # A few words among numbers, such as "unknown", are gaps.
    if (
        not cells.is_declared
        and (~parsed).sum() <= (1 - _MOST) * len(values)
        and not _unread(cells)
    ):
        return "row number" if _counts_rows(cells) else "number"
    names = cells.names()
    count, distinct = (names != "").sum(), set(names) - {""}
    if len(distinct) < _FEWEST:
        return "category"
    words = np.median([name.count(" ") + 1 for name in distinct])
    if words >= 4 and len(distinct) > count / 2:
        return "text"
    if not cells.is_declared and np.mean([bool(_NOTATION.fullmatch(n)) for n in distinct]) > _MOST:
        return "notation"
    return "category" if len(distinct) < _MOST * count else "text" if words >= 2 else "id"


def _unread(cells: Cells) -> list[Any]:
    """The values that have a digit, and so are no gap, but that are no plain number or time."""
    return [v for v in cells.values or () if np.isnan(as_number(v)) and re.search(r"\d", str(v))]


def _counts_rows(cells: Cells) -> bool:
    """Whether they are distinct whole numbers, which count from 0 or 1, or are named as an id."""
    numbers = cells.numbers()
    numbers = numbers[np.isfinite(numbers)]
    if not cells.may_be_ids or len(numbers) < _FEWEST or (numbers % 1).any():
        return False
    steps = np.diff(np.sort(numbers))
    if _ID.search(str(cells.name)):
        return bool((steps > 0).mean() > _MOST or abs(numbers).max() > 2**53)
    return bool(steps.all() and (steps == 1).mean() > 0.5 and 0 <= numbers.min() < 10)
