"""Label a data set in rounds, and plot the error against the labels spent, beside random choice.

The true classes stand in for the person who labels. By default the data are scikit-learn's digits.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, choose_rows


def load(path):
    if path is None:
        return load_digits(return_X_y=True)
    arrays = np.load(path)
    return arrays["x"].reshape(len(arrays["y"]), -1), np.unique(arrays["y"], return_inverse=True)[1]


def label_in_rounds(x, truth, first, next_rows, rounds):
    """Return the model, its labels, and the error in % on the other rows after each round."""
    y = np.full_like(truth, -1)
    y[first] = truth[first]
    model, errors = ContextDiffusionClassifier().fit(x, y), []
    while True:
        errors.append(100 * (model.transduction_ != truth)[y < 0].mean())
        if len(errors) == rounds:
            return model, y, errors
        rows = next_rows(model, y)
        y[rows] = truth[rows]
        model.update(rows, y[rows])


def review(model, y, truth):
    sure = (model.confidence_ > 0.95) & (y < 0)
    right = (model.transduction_ == truth)[sure].sum()
    print(f"{sure.sum()} rows have a confidence above 0.95, and {right} of them are right")

    row = model.confidence_.argmin()
    sources = (f"{source} ({share:.0%})" for source, share in zip(*model.explain(row), strict=True))
    print(f"The least sure, row {row}, has its class from rows", ", ".join(list(sources)[:3]))

    slip = np.flatnonzero(y >= 0)[0]
    model.update(slip, (y[slip] + 1) % (truth.max() + 1))
    rank = (model.label_quality_ <= model.label_quality_[slip]).sum()
    print(f"Given a wrong label, row {slip} is number {rank} on the list of labels to check")


def draw(spent, chosen, random, path):
    figure, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    ax.fill_between(spent, random.min(0), random.max(0), color="0.9", label="their range")
    ax.plot(spent, random.mean(0), "o-", color="0.4", label=f"random rows, mean of {len(random)}")
    ax.plot(spent, chosen, "o-", label="choose_rows, then suggest")
    ax.set(xlabel="Labels spent", ylabel="Error on the other rows, %", yscale="log")
    ax.set_yticks([tick for tick in (1, 2, 5, 10, 20, 50) if tick <= random.max()])
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.legend(reverse=True)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="an .npz file with rows x and classes y")
    parser.add_argument("--rounds", type=int, default=8, help="each has as many labels as classes")
    parser.add_argument("--draws", type=int, default=5, help="runs with random rows")
    parser.add_argument("--out", default="rounds.png")
    args = parser.parse_args()

    x, truth = load(args.file)
    rng, size = np.random.default_rng(0), truth.max() + 1

    def suggested(model, y):
        return model.suggest(size)

    def at_random(model, y):
        return rng.choice(np.flatnonzero(y < 0), size, replace=False)

    model, y, chosen = label_in_rounds(x, truth, choose_rows(x, size), suggested, args.rounds)
    starts = [rng.choice(len(x), size, replace=False) for _ in range(args.draws)]
    random = np.array([label_in_rounds(x, truth, s, at_random, args.rounds)[2] for s in starts])
    spent = size * np.arange(1, args.rounds + 1)
    print("Labels  Chosen  Random")
    for count, ours, theirs in zip(spent, chosen, random.mean(0), strict=True):
        print(f"{count:6} {ours:6.1f}% {theirs:6.1f}%")
    review(model, y, truth)
    draw(spent, chosen, random, args.out)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
