"""Every entry point reads labels alike, from any container."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, LabeledKFold
from pyg_ctxdiff.exceptions import InputWarning, UnreachedWarning
from pyg_ctxdiff.inspection import label_nodes
from pyg_ctxdiff.models import ContextLabelPropagation

GRAPH = nx.ring_of_cliques(3, 6)
TRUTH = np.arange(18) // 6
KNOWN = np.isin(np.arange(18) % 6, (2, 3))
X = 10.0 * TRUTH[:, None] + np.linspace(0, 1, 18)[:, None]
CONTAINERS = {
    "list": list,
    "objects": lambda y: np.array(y, object),
    "pandas": lambda y: pd.Series(pd.array(y), index=range(18, 0, -1)),
    "pandas array": pd.array,
    "pandas category": lambda y: pd.Series(pd.array(y), dtype="category"),
    "pandas arrow": lambda y: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(y))),
    "polars": pl.Series,
    "pyarrow": pa.array,
    "pyarrow dictionary": lambda y: pa.array(y).dictionary_encode(),
    "pyarrow chunks": lambda y: pa.chunked_array([y[:9], y[9:]]).dictionary_encode(),
}


def hidden(classes, marker=None):
    return [classes[c] if known else marker for c, known in zip(TRUTH, KNOWN, strict=True)]


def by_estimator(y):
    return ContextDiffusionClassifier(3).fit_predict(X, y).tolist()


def by_networkx(y):
    return list(label_nodes(GRAPH, dict(enumerate(y))).values())


def by_tensors(y):
    return ContextLabelPropagation().predict(y, torch.tensor(list(GRAPH.edges)).T).tolist()


either = pytest.mark.parametrize("label", [by_estimator, by_networkx])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("classes", [(2**60, 2**60 + 1, 2**60 + 2), ("a", "b", "c"), (0, 1, 2)])
def test_columns_keep_their_ids_and_their_nulls(container, classes):
    y, expected = CONTAINERS[container](hidden(classes)), [classes[c] for c in TRUTH]
    model = ContextDiffusionClassifier(3).fit(X, y)
    assert model.transduction_.tolist() == expected
    assert model.score(X, y) == 1
    assert model.update(range(18), y).transduction_.tolist() == expected
    tested = np.concatenate([test for _, test in LabeledKFold(2).split(X, y)])
    assert sorted(tested) == np.flatnonzero(KNOWN).tolist()
    if classes[0] == 0 and container != "list":
        assert by_tensors(y) == expected


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_of_one_column(frame):
    ids = [2**60, 2**60 + 1, 2**60 + 2]
    column = pd.array(hidden(ids)) if frame is pd.DataFrame else hidden(ids)
    with pytest.warns(UserWarning, match="column-vector"):
        assert by_estimator(frame({"y": column})) == [ids[c] for c in TRUTH]


@pytest.mark.parametrize(
    "ids", [(2**63, 2**63 + 1, 5), (2**60, 2**60 + 1, -1), (2**70, 2**70 + 1, 0)]
)
def test_ids_stay_exact_beside_a_row_without_a_class(ids):
    model = ContextDiffusionClassifier(3)
    with pytest.warns(UnreachedWarning):
        model.fit(np.vstack([X, X[:6] + 1000]), hidden(ids) + [None] * 6)
    assert model.transduction_[:18].tolist() == [ids[c] for c in TRUTH]


@pytest.mark.parametrize(("dtype", "first"), [("float64", 2**60), ("float32", 2**25)])
def test_ids_that_floats_have_rounded_are_refused(dtype, first):
    with pytest.raises(ValueError, match="rounded"):
        by_estimator(np.array(hidden([first, first + 1, first + 2], np.nan), dtype))


@either
@pytest.mark.parametrize("marker", [None, np.nan, pd.NA, "", " ", -1, "-1", "-1.0", "nan", "<NA>"])
def test_markers_among_words(label, marker):
    assert label(hidden("abc", marker)) == ["abc"[c] for c in TRUTH]


@pytest.mark.parametrize("label", [by_estimator, by_networkx, by_tensors])
@pytest.mark.parametrize("marker", [-1, -1.0, np.nan])
def test_markers_among_numbers(label, marker):
    assert label(np.array(hidden([0, 1, 2], marker))) == TRUTH.tolist()


@pytest.mark.parametrize("label", [by_estimator, by_tensors])
@pytest.mark.parametrize("container", [np.asarray, torch.tensor, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_minus_one_in_an_unsigned_type_is_named(label, container, dtype):
    with pytest.raises(ValueError, match=f"12 times, which is what -1 becomes in .*{dtype}"):
        label(container(np.array(hidden([0, 1, 2], -1)).astype(dtype)))


@pytest.mark.parametrize("classes", [(0, 255, 255), (253, 254, 255)])
def test_255_can_be_a_class(classes):
    y = np.array(classes, "uint8")[TRUTH]
    assert ContextDiffusionClassifier(3).fit_predict(X, y).dtype == np.uint8
    assert by_estimator(y) == y.tolist()


@either
@pytest.mark.parametrize("marker", ["None", "NULL", "N/A", "?"])
def test_text_that_may_be_a_gap_is_named_unless_gaps_are_marked_otherwise(label, marker):
    with pytest.raises(ValueError, match="12 times, which is what a missing value becomes"):
        label(hidden("abc", marker))
    classes = "a", "b", marker
    assert label(hidden(classes)) == [classes[c] for c in TRUTH]


@either
@pytest.mark.parametrize("typed", ["dé 3 ", " dé  3", "de\u0301 3", "dé\u00a03", "\ufeffdé 3"])
def test_spellings_that_look_alike_are_one_class(label, typed):
    y = hidden(classes := ("dé 3", "b", "c"))
    y[2] = typed
    assert label(y) == [classes[c] for c in TRUTH]


@either
@pytest.mark.parametrize(("usual", "typed"), [("d3", "D3 "), ("3", "3.0")])
def test_spellings_that_may_be_one_class_are_both_named(label, usual, typed):
    y = hidden((usual, "b", "c"))
    y[2] = typed
    with pytest.raises(ValueError, match=f"{typed!r} beside {usual!r}"):
        label(y)


def test_an_update_is_read_beside_the_known_classes():
    model = ContextDiffusionClassifier(3).fit(X, hidden("abc"))
    assert model.update([0], " a").classes_.tolist() == list("abc")
    with pytest.raises(ValueError, match="'A' beside 'a'"):
        model.update([0], "A")


@either
def test_a_stray_nan_does_not_make_the_marker_a_class(label):
    with pytest.warns(InputWarning, match="Most of '.*' is -1") as caught:
        assert label([np.nan, *hidden([0, 1, 2], -1)[1:]]) == TRUTH.tolist()
    assert caught[0].filename == __file__
