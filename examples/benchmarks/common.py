"""What the benchmarks share: data, label draws, clocks and tables."""

import argparse
import gzip
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from sklearn.datasets import load_digits
from torch_geometric.datasets import Planetoid

from pyg_ctxdiff.models import PropagationSettings
from pyg_ctxdiff.nn import KNNAffinity

FLOW_ALONE = PropagationSettings(read_out=False)

IMAGE_SETS = ("usps", "mnist_10k", "fashion_mnist_10k", "digits")


def parser(description):
    """A parser with the folder that holds the data sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks/data.md describes")
    return parser


def mnist_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="with the four original *-ubyte.gz files")
    return parser


def load(folder, name):
    """Return features [N, F] and classes [N]."""
    if name == "digits":
        x, y = load_digits(return_X_y=True)
    else:
        arrays = np.load(folder / f"{name}.npz")
        x, y = arrays["x"], arrays["y"]
    return torch.tensor(x).flatten(1).float(), torch.tensor(y).long()


def load_idx(folder):
    """Read all 70,000 images of MNIST or Fashion-MNIST from the four original .gz files."""

    def read(kind, header):
        files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        parts = [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8) for file in files]
        return torch.from_numpy(np.concatenate([part[header:] for part in parts]))

    return read("images-idx3", 16).view(-1, 784).float(), read("labels-idx1", 8).long()


def load_planetoid(folder, name):
    with tempfile.TemporaryDirectory() as root:  # PyG writes beside the raw files.
        raw = Path(root, name, "raw")
        raw.mkdir(parents=True)
        for file in (folder / "planetoid" / name / "raw").iterdir():
            shutil.copyfile(file, raw / file.name)
        return Planetoid(root, name)[0]


def draws(y, per_class, count=10, first=0):
    """The labelled nodes of each draw. Seeds below 1000 are kept for reporting, never tuning."""
    members = [np.flatnonzero(y.cpu() == c) for c in y.unique().tolist()]
    return [
        torch.tensor(np.concatenate([rng.choice(m, per_class, replace=False) for m in members]))
        for rng in map(np.random.default_rng, range(first, first + count))
    ]


def hide(y, given):
    """The classes of the `given` rows, and -1 elsewhere."""
    return torch.full_like(y, -1).index_put_((given,), y[given]).numpy()


def mean_error(label, y, given_sets):
    """The error in % of `label(given)` on the other nodes. An unreached node counts as wrong."""
    errors = []
    for given in given_sets:
        wrong = np.asarray(label(given)) != y.numpy()
        errors.append(100 * np.delete(wrong, given).mean())
    return statistics.mean(errors)


def image_tasks(folder):
    """Yield a title, the graph, the classes and the draws of the eight main tasks."""
    for name in IMAGE_SETS:
        x, y = load(folder, name)
        graph = KNNAffinity()(x)
        for per_class in (1, 5):
            yield f"{name}, {per_class} a class", graph, y, draws(y, per_class)


def seconds(function, repeats=5):
    """The median time of a call, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


class PeakMemory:
    """The peak resident memory inside a `with` block, above the level at its start, in GB."""

    def __enter__(self):
        self._process, self._done = psutil.Process(), threading.Event()
        self._start = self._peak = self._process.memory_info().rss
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        while not self._done.wait(0.002):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self.gigabytes = (self._peak - self._start) / 1e9


def slope(sizes, times):
    """The log-log slope: 1 is linear."""
    return np.polyfit(np.log(sizes), np.log(times), 1)[0]


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells, digits=1):
    texts = [f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)
