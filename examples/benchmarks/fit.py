"""The estimator's time with and without the features, and its memory up to a million rows."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import common
import numpy as np

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

GRAPH_ONLY = {"metric": "euclidean", "feature_weight": 0, "align": False}


def speed(folder):
    x, y = common.load(folder, "banking77_minilm")
    common.header("Labels a class", "Graph only, s", "Defaults, s", "Ratio")
    for per_class in (1, 5, 20):
        inputs = x.numpy(), common.hide(y, common.draws(y, per_class)[0])
        models = ContextDiffusionClassifier(**GRAPH_ONLY), ContextDiffusionClassifier()
        times = [common.seconds(partial(model.fit, *inputs), 3) for model in models]
        common.row(per_class, *times, times[1] / times[0], digits=2)


def peak(size):
    """Ten clusters in 5 dimensions, where exact search is fast. The features are made to count."""
    rng, model = np.random.default_rng(0), ContextDiffusionClassifier(feature_weight=1)
    y = np.arange(size) % 10
    x = (2 * rng.normal(size=(10, 5))[y] + rng.normal(size=(size, 5))).astype(np.float32)
    y[50:] = -1
    model.fit(x[:1000], y[:1000])  # It loads the kernels.
    with common.PeakMemory() as memory:
        model.fit(x, y)
    return memory.gigabytes


def memory(folder):
    sizes, peaks = (30_000, 100_000, 300_000, 1_000_000), []
    common.header("Rows", "GB")
    for size in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peaks.append(process.submit(peak, size).result())
        common.row(size, peaks[-1], digits=2)
    print(f"\nLog-log slope: {common.slope(sizes, peaks):.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, memory)}
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in [args.only] if args.only else parts:
        parts[name](args.data)
