"""The mix of tasks. Rows go through the estimator's own metric and graph."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import catalog
import common
import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.decomposition import PCA

from pyg_ctxdiff.estimator.guesses import match_names
from pyg_ctxdiff.estimator.layout import Layout
from pyg_ctxdiff.estimator.metrics import fit_metric
from pyg_ctxdiff.estimator.points import as_edges, as_tensor
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.rows import read_rows
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.models.label_propagation.inputs import read_inputs
from pyg_ctxdiff.models.label_propagation.prepared import prepare_graphs
from pyg_ctxdiff.models.labeling.choose import choose, need
from training import awkward, clear, examples, graphs, guesses, labels, tables

_DRAWS = 4  # Of labels, on one graph.
_MOST_NEW = 120
# How often a set is drawn beside the others of its group, where it has many classes to choose from.
_OFTEN = {"banking77_minilm": 4, "ag_news_minilm": 3, "usps": 2, "mnist_10k": 2, "wordnet_e5": 1.5}
_OFTEN |= dict.fromkeys(("satimage", "pageblocks", "movement_libras", "led7digit", "car"), 4)
_OFTEN |= dict.fromkeys(("ionosphere", "vehicle0", "wine", "iris", "olive", "leaves", "cells"), 3)
_OFTEN |= dict.fromkeys(
    ("spambase", "pitches", "storms", "bodies", "penguins", "oslo", "colleges"), 2
)


class Style(NamedTuple):
    """What picks the labelled rows; the chances of a prior, wrong labels, and light ones; and
    what makes guesses; and the draws of labels on a table."""

    pick: Callable = labels.draw_labelled
    sizes: float = 0.07
    wrong: float = 1 / 6
    light: float = 0
    guess: Callable | None = None
    on_a_table: int = 1


USUAL = Style()


def draw(folder, seed):
    """A few examples, of one random kind. Without a `folder`, only made-up data serve."""
    kinds = {"made-up tables": 20, "made-up graphs": 6}
    if folder is not None:
        kinds |= {"embeddings": 13, "raw": 10, "tables": 56, "blocks": 2, "graphs": 1.5}
    return _draw(kinds, folder, np.random.default_rng(seed), USUAL)


def draw_guessed(folder, seed):
    """The same, with guesses. Some come from the names of the classes."""
    kinds = {"made-up tables": 8, "made-up graphs": 5}
    if folder is not None:
        kinds |= {"embeddings": 12, "raw": 7, "tables": 30, "blocks": 5, "graphs": 4, "names": 18}
    return _draw(kinds, folder, np.random.default_rng([seed, 3]), Style(guess=guesses.draw))


def draw_well_guessed(folder, seed):
    kinds = {"made-up tables": 9, "made-up graphs": 6}
    if folder is not None:
        kinds |= {"embeddings": 13, "raw": 5, "tables": 48, "blocks": 3, "graphs": 2, "names": 9}
    style = Style(wrong=0.05, guess=guesses.draw_good, on_a_table=3)
    return _draw(kinds, folder, np.random.default_rng([seed, 4]), style)


def _draw(kinds, folder, rng, style):
    kind = _pick(rng, kinds)
    makers = {"embeddings": _of_vectors, "raw": _of_vectors, "names": _of_named_texts}
    make = makers.get(kind, _of_a_table if "tables" in kind else _of_a_graph)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        return list(make(kind, folder, rng, style))


def draw_clear(seed):
    """A few examples of the cases in clear.py, more of which come with the classes' sizes."""
    rng = np.random.default_rng([seed, 1])
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if rng.random() < 0.55:
            X, y = clear.shapes(rng)
            rows, y = labels.draw_rows(y, rng)
            layout = Layout(metric=str(rng.choice(["auto", "euclidean"])), align=False)
            return list(_of_rows("clear shapes", X[rows], y, layout, None, 2, rng))
        edges, weight, y = clear.graph(rng)
        weight = None if weight is None else torch.tensor(weight).float()
        x = torch.tensor(np.arange(len(y))[:, None] if (np.diff(y) >= 0).all() else y[:, None] * 0)
        on = torch.tensor(edges).long(), weight, x.float(), y, None, None, None
        return (
            list(_on_graph("clear graphs", *on, 3, 0.7, rng, Style(sizes=0.3, light=0.2)))
            if y.any()
            else []
        )


def draw_awkward(seed):
    """A few examples of the cases in awkward.py, and of clear ones with many wrong labels."""
    rng = np.random.default_rng([seed, 2])
    shares = {"clumped": 3, "wide_clusters": 4, "tiny": 4, "pieces": 5, "idle_edges": 2, "wrong": 2}
    kind = _pick(rng, shares)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if kind in ("pieces", "idle_edges"):
            edges, weight, y, pick, sizes = getattr(awkward, kind)(rng)
            weight = None if weight is None else torch.tensor(weight).float()
            x, y = torch.tensor(rng.normal(size=(len(y), 3))), np.unique(y, return_inverse=True)[1]
            on = torch.tensor(edges).long(), weight, x.float(), y, None, None, None
            style = Style(pick, sizes, wrong=0, light=0.15 * (kind == "pieces"))
            bare = 1 if kind == "pieces" else 0.8
            return list(_on_graph(kind, *on, 1, bare, rng, style)) if y.any() else []
        if kind == "wrong":
            X, y = clear.shapes(rng)
            rows, y = labels.draw_rows(y, rng)
            X, outside = X[rows], None
            style = Style(awkward.so_many_each(rng.choice([5, 10, 20])), wrong=1)
        else:
            X, y, pick, outside = getattr(awkward, kind)(rng)
            style = Style(pick, wrong=0)
        layout = Layout(n_neighbors=rng.choice([2, 4, 10]) if kind == "tiny" else 10, align=False)
        return list(_of_rows(kind, X, y, layout, None, 1, rng, style, outside))


def _pick(rng, weights):
    return str(rng.choice(list(weights), p=np.array([*weights.values()]) / sum(weights.values())))


def _pick_set(rng, group):
    return _pick(rng, {name: _OFTEN.get(name, 1) for name in catalog.TRAINING[group]})


@cache
def _load(folder, name):
    return catalog.load(folder, name, 8000)


@cache
def _points(folder, name, plain):
    """Rows after the metric, which is fitted once, and the metric that then serves for a subset."""
    X, y = _load(folder, name)
    metric = fit_metric(X, "euclidean" if plain else "auto", 10, None)
    X = metric(X)
    if issparse(X):
        return X, y, "cosine"
    X = PCA(256, random_state=0).fit_transform(X) if X.shape[1] > 256 else X
    return X.astype(np.float32), y, metric.name if "cosine" in metric.name else "euclidean"


def _of_a_table(kind, folder, rng, style):
    if kind == "made-up tables":
        X, y = tables.shapes(rng) if rng.random() < 0.55 else tables.cut_from_a_function(rng)
    elif rng.random() < 0.1:  # A few measurements of images, sounds or texts.
        name = rng.choice(
            ["usps", "digits", "mnist_dinov2", "asterisk_mel", "fashion_resnet50", "pbmc"]
        )
        X, y, _ = _points(folder, name, True)
        X = X[:, :40] @ rng.normal(size=(40, rng.integers(6, 50)))
    else:
        X, y = _load(folder, _pick_set(rng, "tables"))
        X, y = tables.with_another_target(X, y, rng) if rng.random() < 0.3 else (X, y)
    if len(np.unique(y)) < 2:
        return
    y = np.unique(y, return_inverse=True)[1]
    X, y = tables.with_a_rare_class(X, y, rng) if rng.random() < 0.12 else (X, y)
    rows, y = labels.draw_rows(y, rng, skew=0.35 if kind == "made-up tables" else 0.15)
    try:
        X, schema = read_rows(X.iloc[rows] if hasattr(X, "iloc") else X[rows], False)
    except ValueError:  # Among a few rows, a column of text may look like ids.
        return
    layout = Layout(n_neighbors=int(rng.choice([10] * 12 + [2, 4, 20])), align=False)
    yield from _of_rows(kind, X, y, layout, schema and schema.coded, style.on_a_table, rng, style)


def _of_vectors(kind, folder, rng, style):
    name = _pick_set(rng, kind)
    plain = kind == "raw" and not issparse(_load(folder, name)[0]) and rng.random() < 0.25
    X, y, metric = _points(folder, name, plain)
    rows, y = labels.draw_rows(y, rng)
    wide = "auto" if rng.random() < 0.85 else None
    layout = Layout(metric=metric, wide_neighbors=wide, align=False)
    yield from _of_rows(kind, X[rows], y, layout, None, _DRAWS, rng, style)


def _of_named_texts(kind, folder, rng, style):
    """Some classes are named, and have no rows."""
    X, y, names = catalog.load_named(folder, _pick(rng, catalog.NAMED_TRAINING))
    rows, own = labels.draw_rows(y, rng, skew=0.5, merge=0)
    if rng.random() < 0.15:  # One class holds most rows.
        kept = (own == 0) | (rng.random(len(own)) < rng.uniform(0.1, 0.8) / own.max())
        kept[np.unique(own, return_index=True)[1]] = True
        rows, own = rows[kept], own[kept]
    used = y[rows[np.unique(own, return_index=True)[1]]]
    spare = rng.permutation(np.setdiff1d(np.arange(len(names)), used))
    absent = spare[: rng.integers(1, len(used) + 1) * (rng.random() < 0.3)]
    chances = match_names(X[rows], names[np.r_[used, absent]])
    style = style._replace(guess=partial(guesses.draw, chances=chances))
    yield from _of_rows(kind, X[rows], own, Layout(align=False), None, _DRAWS, rng, style)


def _of_rows(kind, X, y, layout, coded, draws, rng, style=USUAL, last=None):
    """The first draw of labels builds the graph. Some rows stay out of it, or the `last` ones."""
    spare = np.delete(np.arange(len(y)), np.unique(y, return_index=True)[1])
    outside = np.isin(np.arange(len(y)), spare[-min(len(y) // 6, _MOST_NEW) :]) & (len(y) > 11)
    outside = outside if last is None else np.arange(len(y)) >= len(y) - last
    X, y, X_new, y_new = X[~outside], y[~outside], X[outside], y[outside]
    classes, weight = np.arange(y.max() + 1), np.ones(len(y))
    if style.guess:
        style = style._replace(guess=partial(style.guess, inside=np.flatnonzero(~outside)))
    given = labels.given_labels(y, style.pick(y, rng), rng, style.wrong)
    request = Request(classes, given, weight, None, {})
    points, space, matrix, _ = layout.place(X, coded, request, len(classes), "cpu")
    if len(points.rows) < 3:
        return
    (edges, edge_weight), new = as_edges(matrix.astype(np.float32), "cpu"), None
    if len(y_new):
        x_new, affinities = space.place(X_new, "cpu")
        new = examples.New(x_new.float(), affinities, y_new)
    x = as_tensor(space.points, "cpu").float()
    yield from _on_graph(
        kind, edges, edge_weight, x, y, points, request, new, draws, 0.12, rng, style
    )


@cache
def _real_graph(folder, name):
    """Cora's test nodes get no class, so the published figure on them is not trained on."""
    if name == "Cora":
        data = common.load_planetoid(folder, name)
        return data.edge_index.numpy(), data.x.numpy(), data.y.where(~data.test_mask, -1).numpy()
    arrays = np.load(folder / "heterophilous" / f"{name}.npz")
    return arrays["edges"].T, arrays["node_features"], arrays["node_labels"]


def _of_a_graph(kind, folder, rng, style):
    x = weight = None
    if kind == "graphs":
        edges, x, y = _real_graph(
            folder, _pick(rng, {"Cora": 4, "tolokers": 1, "chameleon_filtered": 1})
        )
        edges, kept = graphs.part_of(edges, y, rng)
        x, y = torch.tensor(x[kept]).float(), y[kept]
        x = x.to_sparse() if x.size(1) > 1000 else x
        y = np.where(y < 0, -1, np.searchsorted(np.unique(y[y >= 0]), y))
    elif kind == "blocks":  # Real features, on edges that say something else.
        X, y, _ = _points(folder, _pick_set(rng, rng.choice(["raw", "embeddings"])), False)
        rows, y = labels.draw_rows(y, rng)
        x, (edges, weight, y) = as_tensor(X[rows], "cpu").float(), graphs.blocks(y, rng)
    else:
        if rng.random() < 0.35:
            edges, weight, y = graphs.regions(rng)
        else:
            y = labels.draw_rows(np.arange(20_000) % rng.choice([2, 3, 4, 6, 12]), rng, 0.5)[1]
            edges, weight, y = graphs.blocks(y, rng)
        y = np.unique(y, return_inverse=True)[1]
        x = torch.tensor(graphs.made_up_features(y, rng)).float()
    weight = None if weight is None else torch.tensor(weight).float()
    if y.max() > 0 and edges.size:
        bare = 0.6 if kind == "made-up graphs" or style.guess else 0.3
        edges = torch.tensor(edges).long()
        yield from _on_graph(kind, edges, weight, x, y, None, None, None, _DRAWS, bare, rng, style)


def _on_graph(kind, edges, weight, x, y, points, request, new, draws, bare, rng, style=USUAL):
    """Examples for some draws of labels. With the chance `bare`, one has no features."""
    node = np.arange(len(y)) if points is None else points.of_row
    y, nobody = np.where(node < 0, -1, y), torch.full((len(x),), -1)
    count = y.max() + 1
    base = read_inputs(nobody, edges, None, weight, x=x, required=False)
    full, grounds = prepare_graphs(base)[0], {}
    for number in range(draws):
        prepared = full._replace(features=None) if rng.random() < bare else full
        if number or request is None:
            known = style.pick(y, rng)
            if points is not None and len(known) < len(x) / 8 and rng.random() < 0.15:
                known = _suggested(base, full, y, points, len(known), rng)
            given = labels.given_labels(y, known, rng, style.wrong)
            request = Request(np.arange(count), given, np.ones(len(y)), None, {})
        if len(np.unique(request.codes[(request.codes >= 0) & (node >= 0)])) < count:
            continue
        prior = labels.draw_prior(y, rng) if rng.random() < style.sizes else None
        chances, width = None, count
        if style.guess and full.features:
            own = np.arange(len(y)) if points is None else points.rows
            chances, codes = style.guess(y, request.codes, own, full, x, rng)
            width = chances.shape[1]
            request = request._replace(classes=np.arange(width), codes=codes)
            prior = None if prior is None else np.pad(prior, (0, width - count), constant_values=1)
        given = request.codes
        rows, label_weight = torch.tensor(given), None
        if points is not None:
            rows, label_weight = map(torch.tensor, request.pooled(points))
        elif style.light and rng.random() < style.light:
            rows, label_weight = map(torch.tensor, labels.with_light_labels(given, rng))
        options = {"num_classes": width, "class_prior": prior, "label_weight": label_weight}
        inputs = read_inputs(rows, base.graph, y_soft=chances, **options).like(base)
        has_label = np.isin(node, inputs.labels.nodes)
        truth = [(node[r], y[r]) for r in ((y >= 0) & ~has_label, (y >= 0) & (given >= 0))]
        key = prepared.features is None
        grounds[key] = grounds.get(key) or examples.pack_ground(prepared)
        name = f"{kind}, graph alone" if key else kind
        yield examples.make(name, grounds[key], inputs, prepared, truth, new, rng)


def _suggested(base, prepared, y, points, count, rng):
    """The rows that the labelling loop would have asked for, and one of each class it missed."""
    of_point, flow = torch.tensor(y[points.rows]), ContextLabelPropagation()._flow
    nodes = choose(base, prepared.features, max(count // 3, y.max() + 1))
    if rng.random() < 0.7:
        inputs = read_inputs(of_point, base.graph, nodes).like(base)
        votes = flow(inputs, None, None).votes
        more = max(count - len(nodes), 0), need(inputs, votes), votes.any(1)
        nodes = torch.cat([nodes, choose(inputs, prepared.features, *more)])
    rows = points.rows[nodes.numpy()]
    missed = np.setdiff1d(y[y >= 0], y[rows])
    return np.array([*rows, *(np.flatnonzero(y == c)[0] for c in missed)])
