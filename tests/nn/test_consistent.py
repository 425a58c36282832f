import math
from itertools import pairwise

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

from pyg_ctxdiff import nn
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn.diffusion.metric import linalg, tangent
from tests import graphs, reference, reference_metric


def surface(n=80, features=3, k=8):
    """Points near a curved sheet, their graph, and diffusivities that no metric explains."""
    flat = torch.rand(n, 2, dtype=torch.float64)
    pos = torch.sin(flat @ torch.randn(2, features, dtype=torch.float64))
    pos = pos + 0.003 * torch.randn_like(pos)
    edges, w = nn.KNNAffinity(k)(pos)
    return pos, edges, w, nn.PlainDiffusivity(0.4)(torch.tanh(6 * flat - 3), edges)


def losses(fit, pos, edges, w, q):
    for node in range(len(pos)):
        own, r, _, sigma2 = reference_metric.patch(pos, edges, w, node, 1)
        yield reference_metric.loss(fit.metrics[node], r, r @ fit.frames[node], sigma2, q[own])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("dim", "features"), [(1, 2), (2, 3), (2, 60), (3, 3), (3, 5)])
def test_recovers_a_planted_metric(dim, features, dtype):
    plane = torch.linalg.qr(torch.randn(features, dim, dtype=dtype))[0]
    turn = torch.linalg.qr(torch.randn(dim, dim, dtype=dtype))[0]
    metric = (
        plane @ turn @ torch.tensor([2.5, 0.6, 1.2], dtype=dtype)[:dim].diag() @ turn.T @ plane.T
    )
    pos = torch.rand(200, dim, dtype=dtype) @ plane.T
    edges = nn.KNNAffinity(16)(pos)[0]
    r = pos[edges[0]] - pos[edges[1]]
    sigma2 = r.square().sum(1).mean()
    w = torch.exp(-r.square().sum(1) / sigma2)
    q = torch.exp((r.square().sum(1) - (r @ metric * r).sum(1)) / sigma2)
    fit = nn.ConsistentDiffusivity(dim).fit(pos, edges, w, q)
    found = fit.frames @ fit.metrics @ fit.frames.mT
    assert_close(found, metric.expand_as(found), rtol=0, atol=1e-4)
    assert_close(fit.diffusivity, q, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("dim", "features"), [(2, 3), (2, 30), (3, 4)])
@pytest.mark.slow
def test_matches_a_scipy_solve_at_each_node(dim, features):
    pos, edges, w, q = problem = surface(40, features)
    best = 0
    for node in range(len(pos)):
        own, *geometry = reference_metric.patch(pos, edges, w, node, dim)
        best += reference_metric.best_loss(*geometry, q[own])
    fit = nn.ConsistentDiffusivity(dim).fit(*problem)
    assert sum(losses(fit, *problem)) <= 1.01 * best
    assert torch.linalg.eigvalsh(fit.metrics).min() > 0.999e-3


def test_no_step_raises_the_loss():
    problem = surface()
    fits = (nn.ConsistentDiffusivity(2, max_iter=n).fit(*problem) for n in range(12))
    history = [torch.tensor(list(losses(fit, *problem))) for fit in fits]
    assert max((after - before).max() for before, after in pairwise(history)) < 1e-6
    assert history[-1].sum() < 0.9 * history[0].sum()


def test_the_lattice_limit():
    """For f = ½ xᵀHx and a constant metric Q, L f = −(σ² / 4) tr(Q⁻¹H) / √det Q."""
    axis, sigma = torch.arange(-8, 9, dtype=torch.float64), 1.7
    pos = torch.cartesian_prod(axis, axis)
    edges = ((reference.sqdist(pos) <= 64) & (reference.sqdist(pos) > 0)).nonzero().T
    metric, hessian = pos.new_tensor([[[2.0, 0.5], [0.5, 0.8]], [[1.0, -0.3], [-0.3, 3.0]]])
    r, centre = pos[edges[0]] - pos[edges[1]], len(pos) // 2
    w = torch.exp(-r.square().sum(1) / sigma**2)
    q = torch.exp((r.square().sum(1) - (r @ metric * r).sum(1)) / sigma**2)
    q = nn.ConsistentDiffusivity(2)(pos, edges, w, q)

    # The limit's integrals include the node itself, which weighs 1 in the degree.
    edges, one = torch.cat([edges, edges.new_full((2, 1), centre)], dim=1), w.new_ones(1)
    f = (pos @ hessian * pos).sum(1) / 2
    out = nn.AnisotropicLaplacian()(f, edges, torch.cat([w, one]), torch.cat([q, one]))
    expected = -(sigma**2) / 4 * (metric.inverse() @ hessian).trace() / metric.det().sqrt()
    assert_close(out[centre], expected, rtol=0.01, atol=0)


@pytest.mark.slow
def test_gradients_where_the_floor_binds_and_where_it_does_not():
    pos, edges, w, q = surface(14, k=5)
    q = (0.3 + 0.5 * q) * torch.where(edges.sum(0) % 3 == 0, 1 / w, 1)
    layer = nn.ConsistentDiffusivity(2, tol=1e-13, max_iter=5000)
    lowest = torch.linalg.eigvalsh(layer.fit(pos, edges, w, q).metrics)[:, 0]
    assert lowest.min() < 0.0011 < 0.1 < lowest.max()
    assert torch.autograd.gradcheck(
        lambda w, q: layer(pos, edges, w, q),
        (w.requires_grad_(), q.requires_grad_()),
        eps=1e-5,
        rtol=1e-2,
        fast_mode=True,
        nondet_tol=1e-9,
    )


def test_both_paths_and_any_block_size_agree(monkeypatch):
    problem = surface()
    expected = nn.ConsistentDiffusivity(2)(*problem)
    monkeypatch.setattr(tangent, "_MOST_NODES", 7)
    monkeypatch.setattr(linalg, "_MOST_MATRICES", 3)
    assert_close(nn.ConsistentDiffusivity(2, fuse=False)(*problem), expected)


@pytest.mark.parametrize(("dim", "features"), [(2, 3), (3, 30)])
def test_no_huge_batch_reaches_the_eigensolver_and_none_qr(dim, features):
    pos, edges, w, q = surface(2000, features)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        nn.ConsistentDiffusivity(dim, max_iter=7)(pos, edges, w, q.requires_grad_())
    events = profiler.events()
    assert max(e.input_shapes[0][0] for e in events if e.name == "aten::linalg_eigh") == 512
    assert "aten::linalg_qr" not in {event.name for event in events}


@pytest.mark.parametrize("rank", range(4))
def test_orthonormal_columns_of_any_rank(rank):
    columns = torch.randn(50, 7, rank).double() @ torch.randn(50, rank, 3).double()
    q = linalg.orthonormal(columns)
    assert_close(q.mT @ q, torch.eye(3).double().expand(50, 3, 3))
    assert_close(q[..., :rank], torch.linalg.qr(columns).Q[..., :rank])


@pytest.mark.parametrize("features", [3, 20])
def test_collinear_or_too_few_neighbours_keep_the_identity(features):
    along = torch.nn.functional.normalize(torch.randn(features), dim=0)
    pos, w = torch.arange(6.0)[:, None] * along, torch.full((8,), 0.5)
    fit = nn.ConsistentDiffusivity(2).fit(pos, graphs.path(5), w, w)  # Node 5 is isolated.
    assert_close(fit.frames.mT @ fit.frames, torch.eye(2).expand(6, 2, 2))
    expected = torch.tensor([[2.0, 1.0]] * 5 + [[1.0, 1.0]]).diag_embed()
    assert_close(fit.metrics, expected, atol=1e-3, rtol=0)


def test_edges_without_a_width_keep_their_diffusivity():
    pos, edges, w, q = surface(30)
    pairs = edges.sort(0).values.T
    first, second, third = ((pairs == pair).all(1) for pair in pairs.unique(dim=0)[:3])
    pos[edges[0, first][0]] = pos[edges[0, first][1]].clone()
    out = nn.ConsistentDiffusivity(2)(pos, edges, w.where(~second, 1).where(~third, 0), q)
    assert torch.equal(out == q, first | second | third)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_units_do_not_matter(scale):
    pos, edges, w, q = surface()
    layer = nn.ConsistentDiffusivity(2, tol=1e-6, max_iter=1000)
    out = layer((scale * pos).float(), edges, w, q)
    assert_close(out, layer(pos, edges, w, q).float(), rtol=0.01, atol=0.01)


@pytest.mark.parametrize("value", [0, 1e6])
def test_extreme_diffusivities_are_finite(value):
    pos, edges, w, _ = surface()
    q = torch.full_like(w, value).float().requires_grad_()
    out = nn.ConsistentDiffusivity(2)(pos.float(), edges, w, q)
    assert ((out >= 0) & (out * w <= 1)).all()
    assert torch.autograd.grad(out.sum(), q)[0].isfinite().all()


def test_inside_context_diffusion():
    (pos, edges, w, _), consistent = surface(), nn.ConsistentDiffusivity(2)
    f = expected = torch.randn(len(pos), 2, dtype=pos.dtype)
    for _ in range(3):
        q = consistent(pos, edges, w, reference.plain(expected, edges, 2.0))
        expected = expected - 0.01 * reference.laplacian(expected, edges, w, q)
    layer = nn.ContextDiffusion(
        "plain", num_steps=3, step_size=0.01, sigma=2, consistent=consistent
    )
    assert_close(layer(f, edges, w, pos=pos), expected, rtol=1e-4, atol=1e-4)
    layer = nn.ContextDiffusion("plain", num_steps=3, step_size=1, sigma=2, consistent=consistent)
    assert layer(f, edges, w, pos=pos).abs().max() <= f.abs().max()


@pytest.mark.parametrize("method", ["poisson", "paper"])
def test_inside_label_propagation(method):
    x, y = graphs.blobs([30, 30, 30], spread=4.0)
    (edges, w), given = nn.KNNAffinity()(x), graphs.first_of_each_class(y, 2)
    model = ContextLabelPropagation(method=method, consistent=nn.ConsistentDiffusivity(2))
    scores = model(y, edges, given, w, pos=x)
    assert (scores.argmax(1) == y).float().mean() > 0.9
    assert not torch.equal(scores, ContextLabelPropagation(method=method)(y, edges, given, w))
    with pytest.raises(ValueError, match="needs 'pos'"):
        model(y, edges, given, w)


def test_errors():
    (pos, edges, w, q), layer = surface(), nn.ConsistentDiffusivity(2)
    with pytest.raises(ValueError, match="'dim' is 4, but 'pos' has only 3"):
        nn.ConsistentDiffusivity(4)(pos, edges, w, q)
    with pytest.raises(ValueError, match="'edge_weight' ≤ 1"):
        layer(pos, edges, w + math.pi, q)
    with pytest.raises(ValueError, match="to_undirected"):
        layer(pos, edges[:, 1:], w[1:], q[1:])
    with pytest.warns(UserWarning, match="changes nothing"):
        assert_close(layer(pos, edges, None, q), q)
    with pytest.raises(TypeError, match="pass it as 'consistent'"):
        nn.ContextDiffusion(layer, num_steps=1)
    with pytest.raises(TypeError, match=r"ConsistentDiffusivity\(dim\)"):
        nn.ContextDiffusion("plain", num_steps=1, consistent=True)
    with pytest.raises(ValueError, match="needs a 'diffusivity'"):
        nn.ContextDiffusion(None, consistent=layer)
    with pytest.raises(ValueError, match="'pos' must have 80 rows"):
        nn.ContextDiffusion("plain", num_steps=1, consistent=layer)(pos, edges, w, pos=pos[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_metrics_stay_positive_when_weights_are_nearly_one(dtype):
    pos = torch.rand(150, 2)
    edges, w = nn.KNNAffinity(8, sigma=20.0)(pos)
    q = nn.PlainDiffusivity(0.3)((pos[:, 0] > 0.5) + 0.1 * torch.randn(150), edges)
    metrics = nn.ConsistentDiffusivity(2).fit(pos.to(dtype), edges, w, q).metrics
    assert torch.linalg.eigvalsh(metrics.double()).min() > 0.99e-3
