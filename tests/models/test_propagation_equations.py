"""The context-guided flow against its documented equations, where class sizes come into them."""

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff.models import ContextLabelPropagation, PropagationSettings
from pyg_ctxdiff.nn import KNNAffinity
from tests import graphs, reference, reference_propagation

FLOW_ALONE = {"tol": 1e-12, "settings": PropagationSettings(read_out=False)}
model = ContextLabelPropagation(**FLOW_ALONE)


def overlapping(sizes, counts):
    """Clusters on a connected graph, with `counts` labels each: labels, edges and weights."""
    x, y = graphs.blobs(sizes, spread=2.5)
    given = torch.cat([(y == c).nonzero()[:count, 0] for c, count in enumerate(counts)])
    labels = x.new_zeros(len(y), len(sizes)).index_put((given, y[given]), x.new_ones(()))
    return labels.double(), *KNNAffinity()(x.double())


def assert_follows_the_equations(labels, edges, weight, prior=None):
    expected = reference_propagation.poisson(labels, edges, weight, prior=prior)
    assert_close(model(labels, edges, edge_weight=weight, class_prior=prior), expected)


@pytest.mark.parametrize("counts", [(1, 2, 3), (12, 1, 2), (1, 1, 2, 14)], ids=str)
def test_uneven_label_counts(counts):
    """The last two pass the cap on a count, of which the last has no middle class."""
    assert_follows_the_equations(*overlapping([20] * len(counts), counts))


@pytest.mark.parametrize("prior", [(30, 20, 10), (0.2, 0.2, 0.6), (1, 50, 50)], ids=str)
def test_a_prior(prior):
    """True sizes, wrong ones, and one that is less than its class's labels."""
    prior = torch.tensor(prior, dtype=torch.float64)
    assert_follows_the_equations(*overlapping((30, 20, 10), (5, 1, 2)), prior)


@pytest.mark.parametrize("name", ["plain", "local_match"])
def test_other_diffusivities(name):
    labels, edges, weight = overlapping((12, 12, 12), (1, 1, 1))
    expected = reference_propagation.poisson(labels, edges, weight, getattr(reference, name))
    assert_close(ContextLabelPropagation(name, **FLOW_ALONE)(labels, edges, None, weight), expected)


def test_more_classes_than_the_solver_takes_at_once():
    assert_follows_the_equations(torch.eye(60, 20).double(), *graphs.random_graph(60, 400))


def test_soft_labels():
    labels, edges, weight = overlapping((20, 20, 20), (3, 1, 2))
    labels[0] = torch.tensor([0.5, 0.25, 0.25])
    assert_follows_the_equations(labels, edges, weight)


def test_a_label_on_very_weak_edges():
    labels, edges, weight = overlapping((20, 20, 20), (2, 2, 2))
    assert_follows_the_equations(labels, edges, weight.where((edges != 0).all(0), 1e-12))


@pytest.mark.parametrize("counts", [(1, 1, 1), (20, 1, 1), (1, 1, 20)], ids=str)
@pytest.mark.parametrize("sizes", [(150, 100, 50), (100, 100, 100)], ids=str)
def test_a_prior_sets_the_sizes_whatever_the_label_counts(counts, sizes):
    labels, edges, weight = overlapping((150, 100, 50), counts)
    for layer in (model, ContextLabelPropagation()):
        found = layer(labels, edges, edge_weight=weight, class_prior=sizes).sum(0)
        assert_close(found, found.new_tensor(sizes), atol=6, rtol=0)


def test_the_papers_iteration_with_an_automatic_width():
    edges, labels = graphs.path(14), torch.zeros(14, 2, dtype=torch.float64)
    labels[2, 0] = labels[11, 1] = 1
    w = torch.ones(edges.size(1), dtype=torch.float64)

    def relative(f, edges):
        typical = (f[edges[0]] - f[edges[1]]).square().sum(1).mean().sqrt()
        return reference.plain(f, edges, 0.6 * typical)

    f = reference.diffusion(labels, edges, w, lambda f, edges: 1, 8)
    f = reference.diffusion(f, edges, w, relative, 4)
    expected = torch.where(labels.any(1, keepdim=True), labels, f / f.sum(1, keepdim=True))
    model = ContextLabelPropagation("plain", method="paper", sigma="auto", num_steps=12)
    assert_close(model(labels, edges, edge_weight=w), expected)
