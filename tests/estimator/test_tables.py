"""Tables as people have them: mixed columns, gaps, fill values and near copies."""

import io
import itertools
import pickle
import pickletools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import dirichlet_multinomial
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles, make_moons
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize, scale

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, choose_rows
from pyg_ctxdiff.estimator.tables import relevance
from pyg_ctxdiff.exceptions import InputWarning
from tests.estimator.test_data import embeddings
from tests.estimator.test_loop import drawn
from tests.memory import peak_bytes

WINE, CULTIVAR = load_wine(return_X_y=True)
IRIS, SPECIES = load_iris(return_X_y=True)


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def birds(n=300, seed=0):
    """Three species. The island and the date say something of them, and the sex nothing."""
    rng, truth = np.random.default_rng(seed), np.arange(n) % 3
    table = pd.DataFrame(
        {
            "bill": 40 + 5 * (truth == 1) + rng.normal(size=n),
            "grams": np.round(3500 + 1400 * (truth == 2) + 300 * rng.normal(size=n)),
            "island": np.array(["Dream", "Biscoe", "Far"])[
                np.where(truth, truth - 1, rng.integers(3, size=n))
            ],
            "sex": rng.choice(["male", "female"], n),
            "ringed": rng.random(n) < 0.5,
            "seen": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(9 * truth + rng.integers(30, size=n), "D"),
        }
    )
    table.loc[rng.random(n) < 0.05, "bill"] = np.nan
    table.loc[rng.random(n) < 0.05, "sex"] = None
    return table, truth


BIRDS, BIRD = birds()
FEW = drawn(BIRD, 7)
FORMS = {
    "polars": lambda t: pl.from_arrow(pa.table(t)),
    "polars from a file": lambda t: pl.read_csv(
        t.to_csv(index=False).encode(), try_parse_dates=True
    ),
    "pyarrow": pa.table,
    "objects": lambda t: t.to_numpy(),
    "from a file": lambda t: pd.read_csv(io.StringIO(t.to_csv(index=False))),
    "all text": lambda t: pd.read_csv(io.StringIO(t.to_csv(index=False, na_rep="?")), dtype=str),
    "nullable": lambda t: t.convert_dtypes(),
    "categorical": lambda t: t.astype({"island": "category", "sex": "category"}),
    "time zone": lambda t: t.assign(seen=t["seen"].dt.tz_localize("Asia/Tokyo")),
    "dates": lambda t: t.assign(seen=t["seen"].dt.date),
    "durations": lambda t: t.assign(seen=t["seen"] - pd.Timestamp("2019-01-01")),
    "typed": lambda t: t.assign(
        island=t["island"].where(t.index % 4 > 0, t["island"].str.upper() + " ")
    ),
    "fill value": lambda t: t.fillna({"bill": -9999}),
    "other units": lambda t: t.assign(bill=t["bill"] / 25.4, grams=t["grams"] * 1000 + 1e7),
    "dummies": pd.get_dummies,
    "scaled dummies": lambda t: scale(
        pd.get_dummies(t.assign(seen=t["seen"].astype("int64"))).astype(float)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_same_in_any_form(model, form):
    new, truth = birds(90, seed=1)
    expected, predicted = model.fit_predict(BIRDS, FEW), model.predict(new)
    assert min(np.mean(expected == BIRD), np.mean(predicted == truth)) > 0.95
    assert np.mean(model.fit_predict(FORMS[form](BIRDS), FEW) == expected) >= 0.99
    assert_array_equal(model.predict_proba(FORMS[form](BIRDS)), model.label_distributions_)
    if form != "scaled dummies":
        assert np.mean(model.predict(FORMS[form](new)) == predicted) > 0.98


def test_the_whole_loop_takes_a_table(model):
    rows = choose_rows(BIRDS, 9)
    model.fit(BIRDS, np.where(np.isin(np.arange(300), rows), BIRD, -1))
    rows = model.suggest(24)
    assert np.mean(model.update(rows, BIRD[rows]).transduction_ == BIRD) > 0.95
    assert model.confidence_.mean() > 0.8
    assert (BIRD[model.explain(0)[0]] == model.transduction_[0]).all()


def test_new_rows_may_have_unseen_categories_and_gaps(model):
    new, truth = birds(90, seed=1)
    model.fit(BIRDS, FEW)
    assert model.score(new.assign(island="Elsewhere", sex=None, seen=pd.NaT), truth) > 0.9
    assert_array_equal(model.predict(new[:1]), model.predict(new)[:1])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(new[new.columns[::-1]])
    with pytest.raises(ValueError, match="'bill' holds '40,5'"):
        model.predict(new.assign(bill="40,5"))


def test_a_pickle_holds_nothing_of_other_libraries_but_arrays(model):
    stored = pickle.dumps(model.fit(BIRDS, FEW))
    texts = {str(argument) for _, argument, _ in pickletools.genops(stored)}
    assert not [text for text in texts if text.startswith(("sklearn.", "pandas", "polars"))]
    new = birds(30, seed=1)[0]
    assert_array_equal(pickle.loads(stored).predict_proba(new), model.predict_proba(new))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.arange(300), "name the rows"),
        ([f"B-{k * 7}" for k in range(300)], "name the rows"),
        ([f"seen near rock {k} at dawn" for k in range(300)], "free text.*SentenceTransformer"),
        ([f"{k % 50},{k % 7}" for k in range(300)], "'decimal'"),
        ([f"{k % 28 + 1:02}-Mar-20" for k in range(300)], "'parse_dates'"),
        ([f"{k % 50} kg" for k in range(300)], "notation"),
        (["1,200" if k == 7 else str(k % 50) for k in range(300)], "'thousands'"),
    ],
)
def test_columns_that_cannot_serve_are_left_out_and_named(model, column, message):
    expected = model.fit(BIRDS, FEW).label_distributions_
    with pytest.warns(InputWarning, match=f"'extra'.*{message}"):
        model.fit(BIRDS.assign(extra=column), FEW)
    assert_allclose(model.label_distributions_, expected, atol=0.02)
    assert model.column_weights_[-1] == 0


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([f"a sentence about {k} birds" for k in range(300)], "SentenceTransformer"),
        (pd.Series([f"a sentence about {k} birds" for k in range(300)]), "SentenceTransformer"),
        (
            pd.DataFrame({"t": [f"a sentence about {k} birds" for k in range(300)]}),
            "SentenceTransformer",
        ),
        (SimpleNamespace(obsm={}), "AnnData; pass adata.obsm"),
        (BIRDS.assign(vector=[[1, 2]] * 300), "'vector'.*a column each"),
        (BIRDS.assign(ratio=np.inf), "'ratio' holds infinity"),
    ],
)
def test_what_is_no_table_is_told_what_to_pass(model, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, FEW)


@pytest.mark.parametrize("kind", ["dummies", "categories", "numbers"])
def test_idle_columns_cost_little_and_get_little_weight(model, kind, rng):
    idle = {
        "dummies": lambda: pd.get_dummies(rng.integers(20, size=178)),
        "categories": lambda: pd.DataFrame(rng.choice(list("abcd"), (178, 5))),
        "numbers": lambda: pd.DataFrame(rng.normal(size=(178, 10))),
    }[kind]
    errors = []
    for seed in range(3):
        y, more = (
            drawn(CULTIVAR, 10, seed),
            pd.concat([pd.DataFrame(WINE), idle()], axis=1, ignore_index=True),
        )
        errors.append([np.mean(model.fit_predict(X, y) != CULTIVAR) for X in (WINE, more)])
        assert model.column_weights_[13:].mean() < 0.15 < model.column_weights_[:13].mean() / 3
    plain, with_idle = np.mean(errors, 0)
    assert with_idle < plain + 0.02 < 0.09


def test_a_category_that_matters_cuts_no_islands(model):
    """Only birds from two of the three islands have a label."""
    y = np.where(BIRDS["island"] == "Far", -1, drawn(BIRD, 12))
    assert np.mean(model.fit_predict(BIRDS, y) == BIRD) > 0.95
    assert model.column_weights_[2] > 0.2


def test_the_labels_pick_among_independent_columns_but_not_in_every_update(model, rng):
    X = rng.normal(size=(600, 12))
    truth = (X[:, 3] > 0).astype(int)
    first = model.fit(X, drawn(truth, 1)).column_weights_
    assert first.min() > 0.9
    weights = model.update(range(40), truth[:40]).column_weights_
    assert np.delete(weights, 3).max() < weights[3] / 2
    assert np.mean(model.transduction_ == truth) > 0.9
    graph = model._graph
    assert model.update(range(40, 50), truth[40:50])._graph is graph
    assert model.update(range(50, 70), truth[50:70])._graph is not graph


def test_a_row_that_is_odd_in_an_idle_column_is_novel(model, rng):
    X = np.column_stack([IRIS, rng.normal(size=(150, 10)), np.zeros(150), np.arange(150) % 2])
    model.fit(X, drawn(SPECIES, 15))
    assert model.column_weights_[4] == 0
    for column, change in ((4, 30), (4, 1e6), (14, 1), (15, 500)):
        odd = X[:5] + change * np.eye(16)[column]
        assert model.novelty(odd).min() > np.quantile(model.novelty(X), 0.99)


def test_rounding_noise_is_no_column(model, rng):
    X, truth = make_moons(300, noise=0.05, random_state=0)
    X = np.column_stack([X, 1 + 2.3e-16 * rng.integers(-1, 2, (300, 2))])
    assert_array_equal(model.fit_predict(X, drawn(truth, 1)), truth)
    assert not model.column_weights_[2:].any()


@pytest.mark.parametrize("fills", [[-9999, -9999], [999, 1e30], [-9999, -8888], [np.nan] * 2])
@pytest.mark.parametrize("cells", [([5, 5], [0, 2]), ([5, 80], [2, 2])])
def test_fill_values_are_gaps(model, fills, cells):
    y, X = drawn(SPECIES, 10), IRIS.copy()
    expected = model.fit_predict(X, y)
    X[cells] = fills
    assert np.mean(model.fit_predict(X, y) == expected) > 0.98


def test_vectors_may_have_gaps(model, rng):
    X, truth = embeddings(400)
    X[rng.random(X.shape) < 0.02] = np.nan
    assert np.mean(model.fit_predict(X, drawn(truth, 3)) == truth) > 0.9
    assert model.metric_ == "centered_cosine"
    assert model.score(X + 0.01, truth) > 0.9


@pytest.mark.parametrize(("copies", "noise"), [(12, 1e-9), (12, 1e-4), (5, 1e-4), (40, 1e-5)])
@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_near_copies_behave_as_exact_ones(model, copies, noise, metric, rng):
    X, truth = make_moons(300, noise=0.05, random_state=0)
    X, y = np.tile(X, (copies, 1)), np.append(drawn(truth, 2), [-1] * 300 * (copies - 1))
    model.set_params(metric=metric).fit(X + noise * rng.normal(size=X.shape), y)
    assert_array_equal(model.transduction_, np.tile(truth, copies))
    assert len(np.unique(model.graph_.indices)) < 330


def test_near_copies_of_embeddings(model, rng):
    X, truth = embeddings(200)
    y = np.append(drawn(truth, 3), [-1] * 200 * 34)
    expected = model.fit_predict(X := np.tile(X, (35, 1)), y)
    assert np.mean(model.fit_predict(X + 0.01 * rng.normal(size=X.shape), y) == expected) > 0.98


def test_tight_clusters_are_no_copies(model):
    X, truth = make_blobs(600, centers=1000 * np.eye(3), random_state=0)
    model.set_params(metric="euclidean").fit(X, drawn(truth, 1))
    assert len(np.unique(model.graph_.indices)) == 600


@pytest.mark.parametrize("form", [np.asarray, lambda X: X.astype(str) + "a", lambda X: 0.1 * X + 7])
def test_the_order_of_the_rows_breaks_no_tie(model, form, rng):
    X = np.array(list(itertools.product(range(4), repeat=4)))
    y, order = drawn((X[:, :3].sum(1) > 4).astype(int), 10), rng.permutation(256)
    expected = model.fit(form(X), y).label_distributions_
    assert_allclose(
        model.fit(form(X)[order], y[order]).label_distributions_, expected[order], atol=1e-5
    )


def test_many_categories_take_no_dummies(model, rng):
    codes, truth = rng.integers(3000, size=9000), np.arange(9000) % 2
    X = pd.DataFrame({"a": rng.normal(size=9000) + 5 * truth, "b": [f"c{code}" for code in codes]})
    model.fit(BIRDS, FEW)  # It loads the kernels.
    assert peak_bytes(lambda: model.fit(X, drawn(truth, 10)), torch.device("cpu")) < 3 * 9000 * 3000
    assert np.mean(model.transduction_ == truth) > 0.97


@pytest.mark.parametrize("shorten", [PCA(20).fit_transform, lambda X: normalize(X[:, :32])])
def test_short_vectors_keep_their_common_unit(model, shorten):
    X, truth = embeddings(400)
    assert model.fit(shorten(X), drawn(truth, 3)).column_weights_ is None


def test_correlated_columns_of_falling_size_are_a_table(model):
    X, y = scale(WINE), drawn(CULTIVAR, 10)
    assert_array_equal(model.fit_predict(X * np.geomspace(1000, 1, 13), y), model.fit_predict(X, y))


def test_new_rows_may_be_read_with_other_types(model):
    truth = np.arange(90) % 3
    X = pd.DataFrame({"code": np.array(["01", "1.10", "9A"])[truth], "flag": truth > 0})
    model.fit(X, drawn(truth, 5))
    assert model.predict(pd.DataFrame({"code": [1, 1.1], "flag": "?"})).tolist() == [0, 1]
    assert model.predict(pd.DataFrame({"code": "new", "flag": ["False", "?"]}))[0] == 0
    with pytest.raises(ValueError, match=r"5\.1 cm"):
        model.fit(pd.DataFrame(IRIS), SPECIES).predict(pd.DataFrame(IRIS).astype(str) + " cm")


def test_a_fill_value_in_new_rows_alone_is_a_gap(model):
    model.fit(IRIS, drawn(SPECIES, 10))
    results = (model.predict(np.where(np.arange(4) == 2, fill, IRIS)) for fill in (-9999, np.nan))
    assert_array_equal(*results)


@pytest.mark.parametrize(
    "column", [np.arange(20, 60), np.arange(40.0), pd.date_range("2020", periods=40, freq="s")]
)
def test_evenly_spaced_measurements_are_no_ids(model, column, rng):
    truth = np.arange(40) // 20
    model.fit(pd.DataFrame({"a": column, "b": rng.normal(size=40)}), drawn(truth, 10))
    assert model.column_weights_[0] == 1


def test_useful_columns_are_kept(model, rng):
    X, truth = make_circles(500, noise=0.04, factor=0.5, random_state=1)
    assert min(np.mean(model.fit_predict(X, drawn(truth, 10, s)) == truth) for s in range(5)) > 0.99
    truth, twin = np.arange(400) % 2, rng.normal(size=(400, 1))
    X = np.hstack([8 * truth[:, None], twin, twin]) + rng.normal(size=(400, 3)) * [1, 0, 0.5]
    assert np.mean(model.fit_predict(X, drawn(truth, 1)) == truth) > 0.99


def test_an_embedding_beside_a_category_stays_whole(model, rng):
    X, truth = embeddings(400)
    expected = np.mean(model.fit_predict(X, y := drawn(truth, 3)) == truth)
    table = pd.DataFrame(X).add_prefix("e").assign(source=rng.choice(["a", "b"], 400))
    assert np.mean(model.fit_predict(table, y) == truth) > expected - 0.1
    assert model.column_weights_[:128].all()


def test_the_bayes_factor_of_a_category():
    counts = np.array([[5, 1], [0, 3], [1, 2]])
    places, classes = np.repeat(np.indices((3, 2)).reshape(2, -1), counts.ravel(), axis=1)
    ways = 6 * 1 * 3  # The orders in which each category's labels could come.
    fits = [dirichlet_multinomial.pmf(counts, [a, a], counts.sum(1)).prod() for a in (0.5, 4)]
    factor, _ = relevance._by_counts(places, np.eye(2)[classes])
    assert factor == pytest.approx(np.log(np.mean(fits) / ways / 0.5**12))
