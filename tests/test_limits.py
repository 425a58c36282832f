"""Sizes that cannot fit, and long calls that Ctrl-C must stop."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from pyg_ctxdiff import _checks
from pyg_ctxdiff.graph import fps, grid_graph, knn_graph, radius_graph
from pyg_ctxdiff.kernels.cpu import launch
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity
from tests import reference
from tests.memory import peak_bytes

TOO_LARGE = """
import resource, psutil, torch
from pyg_ctxdiff import graph, models, nn
x, edges, y = torch.rand(100_000, 3), torch.tensor([[0], [1]]), torch.arange(100_000) % 2
sparse = x.to_sparse()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, -1))
rows, ids = x[:60_000], torch.arange(60_000)
for call in [
    lambda: graph.knn_graph(x, 10**9),
    lambda: graph.knn(x, x[:50_000], 10**9),
    lambda: graph.knn(sparse, sparse, 10**9),
    lambda: nn.KNNAffinity(10**9)(x),
    lambda: models.ContextLabelPropagation()(y, edges, num_classes=10**6),
    lambda: graph.grid_graph((20_000, 20_000)),
    lambda: graph.prepare(edges, 2 * 10**9),
    lambda: nn.GraphDivergence()(torch.ones(1), edges * 10**9),
    lambda: models.ContextLabelPropagation()(ids, edges),
    lambda: models.ContextLabelPropagation()(ids % 5000, edges),
    lambda: models.ContextLabelPropagation()(ids % 1000, edges),  # Only the cap refuses it.
    lambda: nn.KNNAffinity(1000)(rows),
]:
    try:
        call()
    except ValueError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_sizes_that_cannot_fit_are_refused_under_a_cap_on_memory():
    errors = subprocess.check_output([sys.executable, "-c", TOO_LARGE], text=True).splitlines()
    sizes = [error.split("would take ")[1].split(" GB")[0] for error in errors]
    expected = [400, 200, 400, 1500, 400, 89.6, 34, 17, 172.8, 14.4, 2.9, 9]
    assert [float(size.replace(",", "")) for size in sizes] == expected


@pytest.mark.parametrize("count", [5000, 60_000])
def test_the_estimator_refuses_too_many_classes_before_it_builds_the_graph(count, monkeypatch):
    from pyg_ctxdiff.estimator import ContextDiffusionClassifier

    monkeypatch.delattr("pyg_ctxdiff.estimator.layout.Layout.place")
    rows = np.arange(60_000)
    with pytest.raises(ValueError, match=f"60,000 nodes have scores for {count:,} classes"):
        ContextDiffusionClassifier().fit(rows[:, None], np.where(rows < count, rows, -1))


def test_predict_refuses_too_many_rows_for_its_classes():
    from pyg_ctxdiff.estimator import ContextDiffusionClassifier

    model = ContextDiffusionClassifier().fit(np.arange(600.0)[:, None], np.arange(600))
    with pytest.raises(ValueError, match="1,000,000 nodes have scores for 600 classes"):
        model.predict(np.zeros((10**6, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["graph alone", "features", "KNNAffinity", "grid_graph"])
def test_an_estimate_covers_the_peak(name, monkeypatch, device):
    x, y = torch.randn(3000, 4), torch.arange(3000).where(torch.arange(3000) < 600, -1)
    edges, model = knn_graph(x, 4), ContextLabelPropagation(None, feature_weight=0.5)
    call = {
        "graph alone": lambda: model(y, edges),
        "features": lambda: model(y, edges, x=x),
        "KNNAffinity": lambda: KNNAffinity(60)(x),
        "grid_graph": lambda: grid_graph((300, 300)),
    }[name]
    call()
    peak = peak_bytes(call, device) / 1e9
    monkeypatch.setattr(_checks, "MAX_GB", 3 * peak)
    call()
    monkeypatch.setattr(_checks, "MAX_GB", 0.9 * peak)
    with pytest.raises(ValueError, match="PYG_CTXDIFF_MAX_GB"):
        call()


LARGE_IMAGE = """
import resource, psutil, torch
from pyg_ctxdiff import models
image, markers = torch.rand(1, 1, 2000, 2000), torch.zeros(1, 2000, 2000, dtype=torch.long)
markers[0, 0, :250] = torch.arange(1, 251)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
for call in [
    lambda: models.ScribbleSegmentation()(image, markers),
    lambda: models.ChanVese(num_regions=64)(image),
]:
    try:
        call()
    except ValueError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_too_many_classes_in_an_image_are_refused_under_a_cap_on_memory():
    settings = os.environ | {"PYG_CTXDIFF_MAX_GB": "4", "OMP_NUM_THREADS": "1"}
    errors = subprocess.check_output([sys.executable, "-c", LARGE_IMAGE], text=True, env=settings)
    assert "'markers' has 250 classes for 4,000,000 pixels, which would take 48.9 GB" in errors
    assert "'num_regions' is 64 for 4,000,000 pixels, which would take 13.5 GB" in errors


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_an_interruption_leaves_the_other_ranges_undone(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    counter, sizes = itertools.count(), []

    def function(start, stop):
        sizes.append(stop - start)
        if next(counter) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launch.launch(function, 10**9, 10**8 * launch.WORK_PER_RANGE)
    assert set(sizes) == {10}
    assert len(sizes) < 10**7


def test_short_ranges_change_no_result(monkeypatch):
    x, batch = torch.rand(400, 3), torch.randint(3, (400,))
    expected = fps(x, batch, random_start=False), radius_graph(x, 0.2)
    monkeypatch.setattr(launch, "WORK_PER_RANGE", 10_000)
    monkeypatch.setattr("pyg_ctxdiff.kernels.cpu.sampling.WORK_PER_RANGE", 10_000)
    assert torch.equal(fps(x, batch, random_start=False), expected[0])
    assert torch.equal(radius_graph(x, 0.2), expected[1])
    assert torch.equal(knn_graph(x, 4), reference.knn_graph(x, 4))
