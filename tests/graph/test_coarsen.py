import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torch_geometric.utils import to_dense_adj

from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.graph.coarsen import coarsen
from tests import graphs


def test_the_coarse_graph_sums_the_fine_one():
    edges, weight = graphs.random_graph(60, 150)
    mass = 1 + torch.rand(60, dtype=torch.float64)
    coarse = coarsen(prepare(edges, 60), weight, mass)
    members = one_hot(coarse.group).double()
    expected = members.T @ to_dense_adj(edges, None, weight, 60)[0] @ members
    found = to_dense_adj(coarse.graph.edge_index, None, coarse.weight, len(expected))[0]
    assert_close(found, expected.fill_diagonal_(0))
    assert_close(coarse.mass, mass @ members)


def test_an_even_path_falls_into_short_runs():
    group = coarsen(prepare(graphs.path(1000), 1000), torch.ones(1998), torch.ones(1000)).group
    runs = group.unique_consecutive(return_counts=True)[1]
    assert len(runs) == group.max() + 1
    assert 2 <= runs.min() <= runs.max() < 20
