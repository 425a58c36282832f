"""The estimator's time to fit and to predict one row, and its memory up to a million rows."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import common
import numpy as np

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

GRAPH_ONLY = {"metric": "euclidean", "feature_weight": 0, "align": False}


def speed(folder):
    common.header("5 labels a class", "Graph only, s", "Defaults, s", "Ratio")
    for name in ("banking77_minilm", "mnist_10k"):
        x, y = common.load(folder, name)
        inputs = x.numpy(), common.hide(y, common.draws(y, 5)[0])
        models = ContextDiffusionClassifier(**GRAPH_ONLY), ContextDiffusionClassifier()
        times = [common.seconds(partial(model.fit, *inputs), 3) for model in models]
        common.row(name, *times, times[1] / times[0], digits=2)


def clusters(size, width):
    """Ten of them, with five labels each."""
    rng, y = np.random.default_rng(0), np.arange(size) % 10
    x = (2 * rng.normal(size=(10, width))[y] + rng.normal(size=(size, width))).astype(np.float32)
    y[50:] = -1
    return x, y


def one_row(folder):
    common.header("Fitted rows", "predict of one row, ms")
    for size, width in ((200_000, 3), (3000, 384)):
        x, y = clusters(size, width)
        predict = partial(ContextDiffusionClassifier().fit(x, y).predict, x[-1:] + 0.1)
        common.row(f"{size:,} × {width}", 1000 * common.seconds(predict, 20))


def peak(size):
    """In 5 dimensions, where exact search is fast."""
    (x, y), model = clusters(size, 5), ContextDiffusionClassifier()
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
    parts = {part.__name__: part for part in (speed, one_row, memory)}
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in [args.only] if args.only else parts:
        parts[name](args.data)
