from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import to_dense_adj

from pyg_ctxdiff import nn
from pyg_ctxdiff.exceptions import InputWarning
from pyg_ctxdiff.graph import prepare
from tests import graphs
from tests import reference as ref

NAMES = [None, "plain", "smooth", "local_match"]


class Constant(torch.nn.Module):
    """A user's diffusivity, with a value per target node."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def forward(self, f, edge_index):
        return self.value[edge_index[1]]


@pytest.fixture
def problem():
    return torch.randn(30, 2, dtype=torch.float64), *graphs.random_graph(30, 90)


def test_divergence_of_the_gradient_is_the_laplacian(problem):
    f, edges, w = problem
    q = nn.SmoothDiffusivity(2.0)(f, edges)
    flux = q[:, None] * nn.GraphGradient()(f, edges, w)
    out = nn.GraphDivergence()(flux, edges, w, num_nodes=30)
    assert_close(out, nn.AnisotropicLaplacian()(f, edges, w, q))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("step_size", [1.0, 3.5])
def test_conserves_mass_and_stays_in_range(problem, name, step_size):
    f, edges, w = problem
    sigma = {"sigma": 3.0} if name else {}
    out = nn.ContextDiffusion(name, num_steps=10, step_size=step_size, **sigma)(f, edges, w)
    degree = ref.dense(edges, w, 30).sum(1)
    assert_close(degree @ out, degree @ f)
    assert (out <= f.amax(0)).all()
    assert (out >= f.amin(0)).all()
    assert out.std() < f.std() / 2


def test_a_checkerboard_decays():
    board = ((torch.arange(8)[:, None] + torch.arange(8)) % 2).flatten().float()
    assert_close(nn.ContextDiffusion(None, num_steps=3)(board, graphs.lattice(8)), 0 * board + 0.5)


@pytest.mark.parametrize(("every", "period"), [(2, 2), (None, 5)])
def test_update_every(problem, every, period):
    layer = nn.ContextDiffusion("plain", num_steps=5, sigma=1.0, update_every=every)
    expected = ref.diffusion(*problem, partial(ref.plain, sigma=1), 5, update_every=period)
    assert_close(layer(*problem), expected)


def test_each_graph_takes_its_own_substeps():
    edges, w = graphs.path(5), torch.ones(8, dtype=torch.float64)
    f, batch = torch.randn(10, 2, dtype=torch.float64), torch.arange(10) // 5
    layer = nn.ContextDiffusion(Constant(torch.tensor([7.0, 3.0])[batch]), num_steps=1)
    out = layer(f, torch.cat([edges, edges + 5], dim=1), batch=batch)
    assert_close(out[:5], ref.diffusion(f[:5], edges, w, lambda *_: 7, 4, step_size=0.5 / 4))
    assert_close(out[5:], ref.diffusion(f[5:], edges, w, lambda *_: 3, 2, step_size=0.5 / 2))


@pytest.mark.parametrize(("value", "message"), [(-1.0, "negative"), (1e9, "substeps")])
def test_a_users_diffusivity_is_checked(value, message):
    layer = nn.ContextDiffusion(Constant(torch.full((3,), value)), num_steps=1)
    with pytest.raises(ValueError, match=message):
        layer(torch.zeros(3), graphs.path(3))


def test_checks_survive_compilation(problem):
    f, edges, w = problem
    compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
    torch.compiler.reset()
    smooth = compiled(nn.ContextDiffusion("smooth", num_steps=1))
    with pytest.raises(ValueError, match="'edge_weight'"):
        smooth(f, edges, -w)
    with pytest.raises(ValueError, match="to_undirected"):
        smooth(f, edges.sort(dim=0).values, w)
    with pytest.raises(ValueError, match="lower 'step_size'"):
        compiled(nn.ContextDiffusion(None, num_steps=1, step_size=2.0))(f, edges, w)


def test_any_trailing_shape(problem):
    _, edges, w = problem
    f, layer = torch.randn(3, 2, 30).permute(2, 1, 0), nn.ContextDiffusion("plain", num_steps=2)
    assert_close(layer(f, edges, w), layer(f.flatten(1), edges, w).view(30, 2, 3))


def test_one_way_edges_loops_and_repeats_count_as_given():
    edges, f = torch.tensor([[0, 0, 1], [1, 1, 1]]), torch.tensor([3.0, 0.0])
    assert nn.AnisotropicLaplacian()(f, edges).tolist() == [0, -2]


@pytest.mark.parametrize("layer", [nn.SmoothDiffusivity, nn.LocalMatchDiffusivity])
@pytest.mark.parametrize("extra", [[[0], [2]], [[1], [1]], [[0, 1], [1, 0]]])
def test_two_hop_diffusivities_need_a_simple_graph(layer, extra):
    with pytest.raises(ValueError, match="remove_self_loops and to_undirected"):
        layer(1.0)(torch.zeros(3), torch.cat([graphs.path(3), torch.tensor(extra)], dim=1))


def test_local_match_refuses_a_huge_hub():
    with pytest.raises(ValueError, match="use the smooth diffusivity"):
        nn.LocalMatchDiffusivity(1.0)(torch.zeros(100_001), graphs.star(100_000))


def test_misspelt_options_list_the_valid_ones():
    with pytest.raises(ValueError, match="'plain', 'smooth', 'local_match'"):
        nn.ContextDiffusion("smoth", num_steps=1)
    with pytest.raises(ValueError, match="'local', 'mean'"):
        nn.KNNAffinity(sigma="median")
    for option in ("step_size", "sigma", "update_every"):
        with pytest.raises(ValueError, match=option):
            nn.ContextDiffusion("plain", num_steps=1, **{option: 0})


@pytest.mark.parametrize("far", [7.0, 9.0, 10.2, 30.0])
def test_tiny_degrees_give_finite_gradients(far):
    def gradient(dtype):
        x = torch.tensor([[0.0], [1.0], [far]], dtype=dtype, requires_grad=True)
        out = nn.ContextDiffusion(None, num_steps=1)(x, *nn.KNNAffinity(1, sigma=1.0)(x))
        return torch.autograd.grad(out.sum(), x)[0].float()

    assert gradient(torch.float32).isfinite().all()
    if far < 10:
        assert_close(gradient(torch.float32), gradient(torch.float64), atol=1e-3, rtol=0)


def test_a_prepared_graph_does_not_skip_the_checks():
    with pytest.raises(ValueError, match="'f' has a NaN"):
        nn.PlainDiffusivity(1.0)(torch.tensor([0, torch.nan, 1]), prepare(graphs.path(3), 3))


@pytest.mark.parametrize("sigma", [1e-20, 1e200])
def test_a_sigma_whose_square_overflows_is_refused(sigma):
    with pytest.raises(ValueError, match="'sigma' must lie between"):
        nn.PlainDiffusivity(sigma)


@pytest.mark.parametrize("name", ["plain", "smooth", "local_match"])
def test_a_width_that_closes_every_edge_warns_and_auto_diffuses(name):
    f, edges = torch.randn(30, 64), graphs.path(30)
    with pytest.warns(InputWarning, match="sigma='auto'"):
        assert_close(nn.ContextDiffusion(name, num_steps=3, sigma=1.0)(f, edges), f)
    layer = nn.ContextDiffusion(name, num_steps=3, sigma="auto")
    assert layer(f, edges).std() < 0.8
    for unit in (1e-6, 1e6):
        assert_close(layer(f * unit, edges) / unit, layer(f, edges))


def test_auto_keeps_a_border_and_ignores_loops():
    step, edges = (torch.arange(100) >= 50).float(), graphs.path(100)
    f = step + 0.03 * torch.randn(100)
    out = nn.ContextDiffusion("plain", num_steps=30, sigma="auto")(f, edges)
    assert (out - step).abs().max() < 0.04
    q, looped = nn.PlainDiffusivity("auto"), torch.cat([edges, torch.arange(100).expand(2, -1)], 1)
    assert_close(q(f, looped)[:-100], q(f, edges))


@pytest.mark.parametrize("checkpoint", [False, True])
def test_teleport_leads_to_personalised_pagerank(checkpoint):
    f, edges = torch.randn(12, 2).double().requires_grad_(), graphs.path(12)
    layer = nn.ContextDiffusion(
        None, num_steps=100, step_size=1, teleport=0.2, checkpoint=checkpoint
    )
    walk = torch.nn.functional.normalize(to_dense_adj(edges)[0].double(), p=1)
    results = layer(f, edges), torch.linalg.solve(torch.eye(12) - 0.8 * walk, 0.2 * f)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(t.sin().sum(), f) for t in results))


@pytest.mark.parametrize("options", [{"sigma": "mean"}, {"teleport": 1.5}, {"teleport": -0.1}])
def test_a_bad_width_or_teleport(options):
    with pytest.raises(ValueError, match=f"'{next(iter(options))}'"):
        nn.ContextDiffusion("plain", num_steps=1, **options)


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_the_defaults_clean_a_noisy_step_at_any_scale(unit):
    pos = torch.rand(1000, 2)
    step, edges = (pos[:, :1] > 0.5).float(), nn.KNNAffinity(10)(pos)
    f = unit * (step + 0.1 * torch.randn(1000, 1))
    for layer, error in ((nn.ContextDiffusion(), 0.03), (nn.ContextDiffusion(num_steps=20), 0.022)):
        assert (layer(f, *edges) / unit - step).square().mean().sqrt() < error


class TwoSteps(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(self.layer(x, edge_index=edge_index), edge_index=edge_index)


@pytest.mark.parametrize("make", [lambda: nn.ContextDiffusion(num_steps=1), lambda: nn.TMDLayer(3)])
def test_an_explanation_keeps_to_what_can_reach_the_node(make):
    """The width is measured on all edges, which must not make them all seem to matter."""
    edges = torch.cat([graphs.path(9), graphs.path(9) + 9], 1)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(TwoSteps(make()), GNNExplainer(3), "model", config, "object", "object")
    found = explainer(torch.randn(18, 3), edges, index=0)
    assert found.edge_mask[edges[1] <= 1].all()
    assert not found.edge_mask[edges[1] > 2].any()  # TMD's density looks one edge further.
    assert found.node_mask[:3].all()
    assert not found.node_mask[5:].any()


def test_a_subclass_that_redefines_the_message_is_not_bypassed(problem):
    class Doubled(nn.AnisotropicLaplacian):
        def message(self, f_i, f_j, weight):
            return 2 * super().message(f_i, f_j, weight)

    class Fused(Doubled):
        def message_and_aggregate(self, graph, f, weight):
            return 2 * super().message_and_aggregate(graph, f, weight)

    for layer in (Doubled(), Fused()):
        assert_close(layer(*problem), 2 * ref.laplacian(*problem))
    assert Fused().uses_kernels


@pytest.mark.parametrize("outlier", [10, -9999])
def test_an_outlier_does_not_open_the_borders(outlier):
    pos = torch.rand(1000, 2)
    step, edges = (pos[:, :1] > 0.5).float(), nn.KNNAffinity(10)(pos)
    f = step + 0.1 * torch.randn(1000, 1)
    f[0] = outlier
    assert (nn.ContextDiffusion(num_steps=20)(f, *edges) - step)[1:].square().mean().sqrt() < 0.025


def test_the_robust_width_equals_its_equation():
    f, edges = torch.randn(200, 2, dtype=torch.float64), graphs.path(200)
    f[7] = 300
    squares = (f.requires_grad_()[edges[0]] - f[edges[1]]).square().sum(1)
    capped = squares.minimum(200 * squares.pow(0.25).mean() ** 4)
    assert (capped < squares).sum() == 4
    results = nn.PlainDiffusivity("robust")(f, edges), (-squares / (4 * capped.mean())).exp()
    assert_close(*results)
    assert_close(*(torch.autograd.grad(q.sum(), f) for q in results))
