"""Memory and time from features to labels, on all 70,000 images of Fashion-MNIST or MNIST."""

import time
from functools import partial

import common

from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity


def main():
    folder, model = (
        common.mnist_parser(__doc__).parse_args().folder,
        ContextLabelPropagation(settings=common.FLOW_ALONE),
    )

    with common.PeakMemory() as memory:
        x, y = common.load_idx(folder)
        start = time.perf_counter()
        graph = KNNAffinity()(x)
        model(y, graph[0], common.draws(y, 1)[0], graph[1])
        elapsed = time.perf_counter() - start
    print(f"Features to labels: {elapsed:.1f} s, {memory.gigabytes:.2f} GB with the features")

    def label(graph, y, given):
        return model.predict(y, graph[0], given, graph[1])

    sizes, times = (7_000, 15_000, 32_000, 70_000), []
    common.header("Images", "Propagation, ms", "Error at 1 label a class, %")
    for n in sizes:
        task = partial(label, graph if n == len(x) else KNNAffinity()(x[:n]), y[:n])
        measure = partial(common.mean_error, task, y[:n], common.draws(y[:n], 1))
        times.append(common.seconds(measure, repeats=1) / 10)
        common.row(n, 1e3 * times[-1], measure())
    print(f"\nLog-log slope: {common.slope(sizes, times):.2f}")


if __name__ == "__main__":
    main()
