"""Label sentences from a few examples a class, beside the usual one-line alternatives.

Give it an .npz file with embeddings `x` and classes `y`, or a CSV file with the columns `text` and
`label` and the name of a sentence-transformers model. Most labels are hidden, to measure the error.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from pyg_ctxdiff.estimator import ContextDiffusionClassifier


def load(path, model):
    if path.suffix == ".npz":
        arrays = np.load(path)
        return arrays["x"].astype(np.float32), arrays["y"]
    from sentence_transformers import SentenceTransformer

    with path.open(encoding="utf-8-sig", newline="") as file:
        texts, labels = zip(
            *((row["text"], row["label"]) for row in csv.DictReader(file)), strict=True
        )
    return SentenceTransformer(model).encode(list(texts)), np.array(labels)


def hide_labels(truth, per_class, seed):
    rng, y = np.random.default_rng(seed), np.full_like(truth, -1)
    for label in np.unique(truth):
        y[rng.permutation(np.flatnonzero(truth == label))[:per_class]] = label
    return y


def nearest_mean(x, y):
    means = normalize([x[y == label].mean(0) for label in range(y.max() + 1)])
    return (x @ means.T).argmax(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--labels", type=int, default=5, help="labels a class")
    parser.add_argument("--draws", type=int, default=3, help="random choices of the labels")
    args = parser.parse_args()

    x, names = load(args.file, args.model)
    truth = np.unique(names, return_inverse=True)[1]
    unit, ours = (
        normalize(x - x.mean(0)),
        ContextDiffusionClassifier(),
    )  # The peers do best on these.
    spreading = LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=200)
    methods = {
        "pyg_ctxdiff": lambda y: ours.fit_predict(x, y),
        "LabelSpreading": lambda y: spreading.fit(unit, y).transduction_,
        "Nearest class mean": lambda y: nearest_mean(unit, y),
        "Logistic regression": lambda y: (
            LogisticRegression(C=20).fit(unit[y >= 0], y[y >= 0]).predict(unit)
        ),
    }
    draws = [hide_labels(truth, args.labels, seed) for seed in range(args.draws)]
    print(f"{len(x)} sentences, {truth.max() + 1} classes, {args.labels} labelled a class")
    for name, label in methods.items():
        print(
            f"{name:>19}: {np.mean([(label(y) != truth)[y < 0].mean() for y in draws]):5.1%} error"
        )
    print(f"It chose the metric {ours.metric_!r}")


if __name__ == "__main__":
    main()
