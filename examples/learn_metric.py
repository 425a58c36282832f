"""Learn which columns matter, by gradients through the Poisson solve.

The rows are scikit-learn's digits with as many columns of noise beside their pixels. A scale for
each column is trained on some rows, and then scored on other rows, from three labels a class.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy, one_hot

from pyg_ctxdiff.nn import KNNAffinity, PoissonPropagation

affinity, propagate = KNNAffinity(k=15), PoissonPropagation()


def label(x, y, per_class=3):
    """Draw a few labels a class, and return the scores and the classes of the other rows."""
    given = torch.zeros(len(y), dtype=torch.bool)
    for digit in range(10):
        rows = (y == digit).nonzero()[:, 0]
        given[rows[torch.randperm(len(rows))[:per_class]]] = True
    sources = (one_hot(y) - 0.1) * given[:, None]
    scores = propagate(sources, *affinity(x))
    return scores[~given], y[~given]


@torch.no_grad()
def error(x, y, draws=10):
    torch.manual_seed(0)
    results = (label(x, y) for _ in range(draws))
    return sum((scores.argmax(1) != truth).float().mean() for scores, truth in results) / draws


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    torch.manual_seed(1)
    pixels, y = map(torch.tensor, load_digits(return_X_y=True))
    x = torch.cat([pixels.float(), 8 * torch.randn(pixels.shape)], dim=1)
    train, test = torch.randperm(len(y)).tensor_split([600])

    log_scale = torch.zeros(x.size(1), requires_grad=True)
    optimizer = torch.optim.Adam([log_scale], lr=0.05)
    for _ in range(args.steps):
        scores, truth = label(x[train] * log_scale.exp(), y[train])
        optimizer.zero_grad()
        cross_entropy(10 * torch.nn.functional.normalize(scores), truth).backward()
        optimizer.step()

    print(f"Error on {len(test)} held-out rows")
    print(f"Euclidean distance: {error(x[test], y[test]):5.1%}")
    print(f"The learned metric: {error(x[test] * log_scale.exp(), y[test]):5.1%}")
    print(f"Without the noise:  {error(pixels[test].float(), y[test]):5.1%}")


if __name__ == "__main__":
    main()
