import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch.testing import assert_close

from pyg_ctxdiff.graph import grid_graph, knn_graph
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import PoissonPropagation
from tests import graphs


def exact(b, edges, w, leak):
    matrix = sparse.csc_array((w.numpy(force=True), edges.cpu().numpy()), (len(b), len(b)))
    matrix = (matrix + matrix.T) / 2
    system = sparse.diags_array((1 + leak) * matrix.sum(1)) - matrix
    return torch.tensor(spsolve(system.tocsc(), b.numpy(force=True)))


def comb():
    """A path with a star of 2,000 leaves at one end."""
    star = torch.stack([torch.arange(1000, 3000), torch.zeros(2000).long()])
    return torch.cat([graphs.path(1000), star], dim=1)


SHAPES = {
    "path": lambda: graphs.path(4000),
    "grid": lambda: grid_graph((70, 90)),
    "star": comb,
    "strip of points": lambda: knn_graph(torch.rand(4000, 2) * torch.tensor([30, 1]), 8),
}


@pytest.mark.parametrize("contrast", [0, 2])
@pytest.mark.parametrize("name", SHAPES)
def test_slow_graphs_are_solved_in_few_iterations(name, contrast):
    edges = SHAPES[name]()
    w = (contrast * torch.randn(edges.size(1))).double().exp()
    b = torch.randn(int(edges.max()) + 1, 2).double().requires_grad_()
    out = PoissonPropagation(leak=1e-6, tol=1e-9, max_iter=170)(b, edges, w)
    assert_close(out, exact(b, edges, w, 1e-6), rtol=1e-6, atol=1e-4)
    grad = torch.randn_like(b)
    assert_close(
        torch.autograd.grad(out, b, grad)[0], exact(grad, edges, w, 1e-6), rtol=1e-6, atol=1e-4
    )


def test_a_batch_of_slow_graphs_fast_ones_and_lone_nodes():
    shapes = torch.tensor([[1, 3000], [3, 3], [40, 50], *[[1, 2]] * 900])
    edges, batch = grid_graph(shapes), torch.repeat_interleave(shapes.prod(1))
    w, b = torch.ones(edges.size(1)).double(), torch.randn(len(batch)).double()
    b[batch == 2] *= 1e-9
    padded = torch.cat([b, b[:5]]), torch.cat([batch, batch[:5]])
    layer = PoissonPropagation(leak=1e-5, tol=1e-9, max_iter=170)
    out, scale = layer(padded[0], edges, w, batch=padded[1]), torch.where(batch == 2, 1e9, 1)
    assert_close(out[:-5] * scale, exact(b, edges, w, 1e-5) * scale, rtol=1e-6, atol=1e-4)
    assert not out[-5:].any()


def test_forward_gradients_on_a_slow_graph():
    edges, (b, tangent) = graphs.path(900), torch.randn(2, 900).double()
    layer, w = PoissonPropagation(leak=1e-3, tol=1e-10), torch.ones(1798).double()
    found = torch.func.jvp(lambda b: layer(b, edges, w), (b,), (tangent,))[1]
    assert_close(found, exact(tangent, edges, w, 1e-3))


@pytest.mark.parametrize("sizes", [[(1, 2000), (1, 200_000)], [(60, 60), (400, 400)]])
def test_iterations_barely_grow_with_the_graph(sizes):
    counts = []
    for size in sizes:
        y = torch.full(size, -1)
        y[:, 0], y[:, -1] = 0, 1
        result = ContextLabelPropagation().solve(y.flatten(), grid_graph(size))
        halves = np.arange(size[1]) >= size[1] // 2
        assert (result.labels.view(size).cpu().numpy() == halves).mean() > 0.999
        assert result.converged
        counts.append(result.num_iterations)
    assert counts[1] <= min(2 * counts[0], 60)


def test_it_warns_if_the_coarse_levels_run_out_of_iterations():
    with pytest.warns(UserWarning, match="did not converge in 101"):
        PoissonPropagation(leak=1e-7, max_iter=101)(torch.randn(3000), graphs.path(3000))
