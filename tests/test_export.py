"""Models with our layers leave Python: by torch.export, and by ONNX."""

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch_geometric.nn import GCN

from pyg_ctxdiff import accelerate, nn
from tests import graphs
from tests.user_models import FEATURES, Classifier

TWO_HOPS = "SmoothDiffusivity", "LocalMatchDiffusivity"
ONE_HOP = (
    *("GraphGradient", "GraphDivergence", "AnisotropicLaplacian", "PlainDiffusivity"),
    *("ContextDiffusion", "ContextDiffusionConv", "TMDLayer", "OffsetAttention"),
    *("OffsetAttentionConv", "EdgeNormalizedConv", "EdgeLabelUpdate", "LevelSetStep"),
)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]
NODES, EDGES = {0: Dim("nodes")}, {1: Dim("edges")}


def sample(size):
    return torch.randn(size, FEATURES), graphs.random_graph(size, 3 * size)[0]


def in_onnxruntime(program, inputs):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    model = torch.onnx.export(program, dynamo=True, verbose=False).model_proto
    session = runtime.InferenceSession(model.SerializeToString())
    feeds = {port.name: t.numpy() for port, t in zip(session.get_inputs(), inputs, strict=True)}
    return torch.tensor(session.run(None, feeds)[0])


def assert_deploys(model, example, other, shapes, onnx=True):
    program, expected = torch.export.export(model, example, dynamic_shapes=shapes), model(*other)
    assert_close(program.module()(*other), expected, atol=1e-4, rtol=1e-4)
    if onnx:
        assert "torch.ops.pyg_ctxdiff" not in str(program.graph)
        assert_close(in_onnxruntime(program, other), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with torch.device("cpu"):
        yield


@pytest.mark.parametrize("name", [*ONE_HOP, *TWO_HOPS])
def test_at_another_size(name):
    assert_deploys(Classifier(name).eval(), sample(20), sample(45), (NODES, EDGES), name in ONE_HOP)


class OnPairs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.OffsetAttentionConv(FEATURES, FEATURES, heads=3, edge_dim=1)
        self.second, self.third = (
            nn.ContextDiffusionConv(FEATURES, 4),
            nn.ContextDiffusion(num_steps=2),
        )

    def forward(self, x, targets, edge_index, w, among, batch):
        targets = self.first((x, targets), edge_index, w)
        return self.third(self.second((x, targets), edge_index, w), among, batch=batch)


def test_pairs_weights_and_batches():
    def inputs(sources, targets):
        edges = torch.stack([torch.randint(count, (5 * sources,)) for count in (sources, targets)])
        batch, among = torch.arange(targets) // 4, torch.arange(targets).repeat(2, 1)
        among[1] ^= 1
        return sample(sources)[0], sample(targets)[0], edges, torch.rand(5 * sources), among, batch

    free = Dim.DYNAMIC
    shapes = {0: free}, {0: free}, {1: free}, {0: free}, {1: free}, {0: free}
    assert_deploys(OnPairs().eval(), inputs(20, 8), inputs(9, 16), shapes)


def test_an_accelerated_model_exports_as_pygs_own():
    model = accelerate(GCN(FEATURES, 4, 2, normalize=False)).eval()
    assert_deploys(model, sample(20), sample(45), (NODES, EDGES))


def test_a_step_that_may_need_splitting_is_refused():
    with pytest.raises(ValueError, match="cannot split a step"):
        torch.export.export(nn.ContextDiffusion(step_size=1.5), sample(20))
