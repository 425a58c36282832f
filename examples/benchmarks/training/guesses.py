"""Guesses as users bring them, and the few labels that come with them."""

import numpy as np
import torch
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from torch.nn.functional import cross_entropy, dropout, normalize


def draw(y, given, own, prepared, x, rng, chances=None, inside=None):
    """Probabilities for the nodes, and the labels that remain of the `given` ones.

    Args:
        y: Each row's class, or -1.
        own: Each node's row.
        chances: Those from the classes' names, for the rows of which those `inside` are here.
    """
    kind = rng.random()
    if chances is not None:
        p = chances[inside][own] ** np.exp(rng.uniform(-0.7, 1.2) * (kind < 0.4))
    elif kind < (0.5 if inside is None else 0.18):  # The model has seen these very labels.
        return _finished(_of_a_model(given[own], y.max() + 1, prepared, x, rng), rng, 0.1), given
    elif kind < 0.55:
        seen = np.r_[np.unique(y[own], return_index=True)[1], rng.integers(len(own), size=200)]
        seen = seen[: y.max() + 1 + min(int(200 ** rng.random()), len(own) // 6)]
        known = np.where(np.isin(np.arange(len(own)), seen), y[own], -1)
        p = _of_a_model(known, y.max() + 1, prepared, x, rng)
    else:
        p = _noisy(y[own], y.max() + 1, prepared.features.views.plain.numpy(), rng, kind < 0.76)
        if kind >= 0.76:  # Without labels, nothing shows that guesses are useless.
            return _finished(p, rng), given if rng.random() < 0.85 else _fewer(
                y, given, p, own, rng
            )
    p = _finished(p, rng)
    return p, _fewer(y, given, p, own, rng)


def draw_good(y, given, own, prepared, x, rng, chances=None, inside=None):
    """Like `draw`, for guesses that leave little to mend, or labels of only some classes."""
    count, kind, truth = y.max() + 1, rng.random(), y[own]
    if chances is not None or kind < 0.12:
        p = draw(y, given, own, prepared, x, rng, chances, inside)[0]
        return p, _of_some_classes(y, rng)
    p = np.ones((len(own), 1)) * np.bincount(truth[truth >= 0], minlength=count)
    if kind < 0.75:  # It learned from many rows, though never from the one that it guesses.
        half = rng.random(len(own)) < 0.5
        half[np.flatnonzero(truth >= 0)[:2]] = True, False
        a, b = (
            _of_a_model(np.where(h, truth, -1), count, prepared, x, rng, 0.8) for h in (half, ~half)
        )
        p = np.where(half[:, None], b, a) + rng.choice([0, 1e-3])
    if kind > 0.35:  # It knows more than the features tell. This is Bayes' rule for that.
        skill = rng.uniform(0.7, 3) if kind < 0.75 else rng.uniform(1.8, 4.5)
        seen = skill * np.eye(count)[truth] * (truth >= 0)[:, None] + rng.normal(size=p.shape)
        p = (p + 1e-3) * softmax(skill * seen, axis=1)
    p = p ** np.exp(rng.uniform(-0.5, 0.5))
    p = _finished(p / p.sum(1, keepdims=True), rng, 0.25)
    if rng.random() < 0.08:  # As sure of every row.
        p = p.round().lerp(p.new_full((), 1 / count), rng.uniform(0.02, 0.5))
    if (mode := rng.random()) < 0.15:
        return p, _of_some_classes(y, rng)
    return p, given if mode < 0.35 else _fewer(y, given, p, own, rng)


def _of_some_classes(y, rng):
    """Someone has begun with one class, or with a few."""
    classes = rng.permutation(y.max() + 1)[: max(int(y.max() * rng.random() ** 2 + 0.5), 1)]
    rows = rng.permutation(np.flatnonzero(np.isin(y, classes)))
    rows = rows[: min(int(len(classes) * 60 ** rng.random()), len(rows) // 2)]
    return np.where(np.isin(np.arange(len(y)), rows), y, -1)


def _of_a_model(known, count, prepared, x, rng, forests=0.3):
    """A forest; or a linear model, whose scores may pass through the graph as a GCN's do."""
    nodes, views = np.flatnonzero(known >= 0)[:1000], prepared.features.views
    if views.columns.size(1) and rng.random() < forests:
        forest = RandomForestClassifier(25, random_state=0).fit(views.columns[nodes], known[nodes])
        p = np.zeros((len(known), count))
        p[:, forest.classes_] = forest.predict_proba(views.columns)
        return p
    rows = normalize(x.to_dense()) * 3 if x.is_sparse else views.plain * 2
    if rng.random() < 0.3:  # It knows of other things than the features do, and of fewer.
        rows = rows * torch.tensor(rng.random(rows.size(1)) < rng.uniform(0.3, 1))
    for _ in range(rng.choice([0, 0, 0, 2, 2, 3, 8])):
        rows = prepared.average(rows).lerp(rows, 0.25)
    torch.manual_seed(int(rng.integers(1 << 30)))
    layer, target = torch.nn.Linear(rows.size(1), count), torch.tensor(known[nodes])
    optimizer = torch.optim.Adam(layer.parameters(), 0.1, weight_decay=10 ** rng.uniform(-5, -2.3))
    noise, seen = rng.choice([0, 0.3]), rows[nodes]
    with torch.enable_grad():
        for _ in range(30):
            optimizer.zero_grad()
            cross_entropy(layer(dropout(seen, noise)), target).backward()
            optimizer.step()
    return layer(rows).softmax(1).numpy()


def _noisy(y, count, x, rng, is_useful):
    """Biased, too sure or too shy. Like rows share much of their error, and classes get mixed."""
    width = count + rng.integers(1, count + 1) * (rng.random() < 0.15)  # Some have no rows.
    shared = x @ rng.normal(size=(x.shape[1], width))
    noise = rng.uniform(0.3, 1) * rng.normal(size=(len(y), width))
    noise += rng.random() * (rng.random() < 0.7) * shared / (shared.std() + 1e-9)
    liking = np.eye(count, width) + 0.4 * rng.random() ** 2 * rng.normal(size=(count, width))
    skill = rng.uniform(0.7, 4) if is_useful else rng.choice([0, 0, 0, 0, 0.3, 2.5])
    if not is_useful:
        liking = liking[rng.permutation(count)]
    logits = (
        skill * liking[y] * (y >= 0)[:, None] + noise + rng.random() ** 2 * rng.normal(size=width)
    )
    return softmax(logits * np.exp(rng.uniform(-1, 1.5)), axis=1)


def _finished(p, rng, hard=0.33):
    """At times only the best class is told, and some rows have no guess."""
    p = np.eye(p.shape[1])[p.argmax(1)] if rng.random() < hard else p
    if rng.random() < 0.08:
        p = p * (rng.random(len(p)) < rng.uniform(0.1, 0.95))[:, None]
        p[0] += not p.any()
    return torch.tensor(p).float()


def _fewer(y, given, p, own, rng):
    """All labels, or none; or a few rows at random or where the guess is in doubt."""
    mode, out = rng.random(), np.full(len(y), -1)
    if mode < 0.3:
        return given
    if mode < 0.65:
        return out
    best = np.sort(np.pad(np.asarray(p), ((0, 0), (1, 0))), 1)
    weight = (1.05 - (best[:, -1] - best[:, -2]) / (best[:, -1] + 1e-9)) ** rng.choice([0, 0, 1, 3])
    weight = weight * (y[own] >= 0)
    count = min(int((5 * y.max() + 10) ** rng.random()), (weight > 0).sum() // 2)
    rows = own[rng.choice(len(own), count, False, weight / weight.sum())]
    out[rows] = y[rows]
    return out
