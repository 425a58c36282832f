from functools import partial

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.explain import Explainer, GNNExplainer

from pyg_ctxdiff import nn
from tests import graphs, reference


class Gate(torch.nn.Module):
    """A user's diffusivity, with parameters and randomness."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 1, dtype=torch.float64)

    def forward(self, f, edge_index):
        gate = self.linear((f[edge_index[0]] - f[edge_index[1]]).abs())[:, 0].sigmoid()
        return torch.nn.functional.dropout(gate, 0.3, self.training)


@pytest.fixture
def problem():
    edges, w = graphs.random_graph(15, 50)
    return torch.randn(15, 3, dtype=torch.float64).requires_grad_(), edges, w.requires_grad_()


def gradients(layer, f, edges, w):
    torch.manual_seed(1)
    out = layer(f, edges, w)
    return out, torch.autograd.grad(out.sin().sum(), [f, w, *layer.parameters()])


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", ["plain", "smooth", "local_match"])
def test_gradients_reach_sigma_and_the_step_size(problem, name, fuse):
    layer = nn.ContextDiffusion(
        name, num_steps=3, step_size=0.3, sigma=2, learn_sigma=True, learn_step_size=True, fuse=fuse
    ).double()
    step_logit, log_sigma = layer.parameters()
    assert [step_logit.sigmoid().item(), log_sigma.exp().item()] == pytest.approx([0.3, 2])
    q = partial(getattr(reference, name), sigma=log_sigma.exp())
    out = reference.diffusion(*problem, q, 3, step_logit.sigmoid())
    expected = torch.autograd.grad(out.sin().sum(), [problem[0], problem[2], step_logit, log_sigma])
    assert_close(gradients(layer, *problem), (out, expected))


def test_training_finds_a_planted_sigma_and_step_size(problem):
    f, edges, w = (t.detach() for t in problem)
    target = nn.ContextDiffusion("plain", num_steps=2, step_size=0.8, sigma=3)(f, edges, w)
    layer = nn.ContextDiffusion(num_steps=2, sigma=1.0, learn_sigma=True, learn_step_size=True)
    optimizer = torch.optim.Rprop(layer.parameters(), lr=0.1)
    for _ in range(150):
        optimizer.zero_grad()
        (layer(f, edges, w) - target).square().sum().backward()
        optimizer.step()
    assert [layer.step_size.item(), layer.diffusivity.sigma.item()] == pytest.approx([0.8, 3], 0.02)
    layer.reset_parameters()
    assert [layer.step_size.item(), layer.diffusivity.sigma.item()] == pytest.approx([0.5, 1])


def test_a_users_module_is_trained_and_kept_as_given(problem):
    gate = Gate().eval()
    before = gate.linear.weight.clone()
    layer = nn.ContextDiffusion(gate, num_steps=3)
    assert torch.equal(gate.linear.weight, before)
    out = reference.diffusion(*problem, gate, 3)
    expected = torch.autograd.grad(out.sin().sum(), [problem[0], problem[2], *gate.parameters()])
    assert_close(gradients(layer, *problem), (out, expected))
    layer.reset_parameters()
    assert not torch.equal(gate.linear.weight, before)


@pytest.mark.parametrize(
    ("num_steps", "update_every"), [(1, 1), (9, 1), (50, 1), (50, 3), (12, None)]
)
def test_checkpointing_changes_nothing(problem, num_steps, update_every):
    make = partial(
        nn.ContextDiffusion,
        Gate(),
        num_steps=num_steps,
        step_size=0.1,
        update_every=update_every,
        learn_step_size=True,
    )
    assert_close(gradients(make(checkpoint=True), *problem), gradients(make(), *problem))


class LiveStates(TorchDispatchMode):
    """Counts the most tensors of one shape that are alive at once."""

    def __init__(self, shape):
        super().__init__()
        self.shape, self.alive, self.most = shape, set(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        if isinstance(out, torch.Tensor) and out.shape == self.shape:
            self.alive = {ref for ref in self.alive if not ref.expired()}
            self.alive.add(StorageWeakRef(out.untyped_storage()))
            self.most = max(self.most, len(self.alive))
        return out


def test_checkpointed_memory_does_not_grow_with_the_steps(problem):
    def peak(num_steps, checkpoint):
        layer = nn.ContextDiffusion("plain", num_steps=num_steps, checkpoint=checkpoint)
        with LiveStates(problem[0].shape) as states:
            gradients(layer, *problem)
        return states.most

    assert peak(165, True) <= peak(45, True) < 25
    assert peak(165, False) > 165


@pytest.mark.parametrize("checkpoint", [False, True])
def test_learned_parameters_compile(problem, checkpoint):
    layer = nn.ContextDiffusion(
        "plain", num_steps=3, learn_sigma=True, learn_step_size=True, checkpoint=checkpoint
    )
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled, *problem), gradients(layer, *problem))


def test_the_trajectory_holds_every_step(problem):
    make = partial(nn.ContextDiffusion, "smooth", update_every=2)
    expected = torch.stack([make(num_steps=n)(*problem) for n in range(5)])
    assert_close(make(num_steps=4).trajectory(*problem), expected)


def test_gnn_explainer_finds_the_edge_that_matters():
    """Node 0 is undecided, node 3 speaks for class 1, and its other neighbours say nothing."""
    f, edges = torch.zeros(6, 2), graphs.star(5)
    f[3, 1] = 8
    explainer = Explainer(
        nn.ContextDiffusion("plain", num_steps=2, sigma=20.0, learn_sigma=True),
        GNNExplainer(epochs=60, lr=0.1),
        explanation_type="model",
        edge_mask_type="object",
        model_config={
            "mode": "multiclass_classification",
            "task_level": "node",
            "return_type": "raw",
        },
    )
    assert edges[:, explainer(f, edges, index=0).edge_mask.argmax()].tolist() == [3, 0]


def test_errors():
    with pytest.raises(ValueError, match="must start below 1"):
        nn.ContextDiffusion(num_steps=1, step_size=1, learn_step_size=True)
    with pytest.raises(ValueError, match="'learn_sigma' needs"):
        nn.ContextDiffusion(Gate(), num_steps=1, learn_sigma=True)
