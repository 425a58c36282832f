import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import prepare
from tests import graphs, reference


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12), st.booleans())
def test_sorts_both_ways_and_knows_simple_graphs(backend, pairs, mirror):
    pairs = pairs + [(i, j) for j, i in pairs if mirror]
    graph = prepare(torch.tensor(pairs, dtype=torch.long).view(-1, 2).T, 6)
    for side, rows in enumerate([graph._csr.rows(), graph._csr.t().rows()]):
        expected = sorted((pair[1 - side], pair[side], e) for e, pair in enumerate(pairs))
        row = torch.repeat_interleave(rows.ptr.diff())
        assert list(zip(*(t.tolist() for t in (row, rows.col, rows.edge)), strict=True)) == expected
    simple = all(i != j and pairs.count((j, i)) == pairs.count((i, j)) == 1 for j, i in pairs)
    assert graph._simple == simple


def test_a_graph_is_reused_and_moved(device):
    graph = prepare(graphs.path(3), 3)
    assert prepare(graph, 3) is graph
    assert graph.to("meta")._csr.col.is_meta
    with pytest.raises(ValueError, match="prepared for 3 nodes, not 4"):
        nn.AnisotropicLaplacian()(torch.zeros(4), graph)
    with pytest.raises(ValueError, match="'edge_index' is on meta"):
        nn.AnisotropicLaplacian()(torch.zeros(3), graph.to("meta"))


def test_sparse_values_get_gradients():
    edges, weight = graphs.random_graph(6, 12)
    f, weight = torch.randn(6, 2, dtype=torch.float64), weight.requires_grad_()
    out = nn.AnisotropicLaplacian()(f, torch.sparse_coo_tensor(edges.flip(0), weight, (6, 6)))
    expected = reference.laplacian(f, edges, weight)
    assert_close(*(torch.autograd.grad(t.square().sum(), weight) for t in (out, expected)))


def test_a_sparse_tensor_without_values_takes_weights():
    sparse_tensor = pytest.importorskip("torch_sparse").SparseTensor
    edges, f = graphs.path(4).flip(0), torch.randn(4, 2)
    adj_t, weight = sparse_tensor(row=edges[1], col=edges[0], sparse_sizes=(4, 4)), torch.rand(6)
    assert_close(nn.AnisotropicLaplacian()(f, adj_t, weight), reference.laplacian(f, edges, weight))


def test_errors():
    with pytest.raises(ValueError, match=r"index 3, which is out of range for 3 nodes"):
        prepare(graphs.path(4), 3)
    with pytest.raises(ValueError, match=r"shape \[4, 4\]"):
        prepare(torch.eye(3).to_sparse(), 4)
    with pytest.raises(ValueError, match="'num_nodes'"):
        prepare(graphs.path(4), -1)
    with pytest.raises(ValueError, match="at most"):
        prepare(graphs.path(4), 2**31)
