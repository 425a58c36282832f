from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.inspection import to_networkx
from pyg_ctxdiff.models import PointCloudTransformer
from tests import reference, reference_points

small = partial(PointCloudTransformer, 3, preset="small")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fuse": False},
        {"mixer": "tmd"},
        {"radius": None},
        {"radius": 0.4},
        {"head": "point"},
        {"preset": "full"},
    ],
    ids=str,
)
def test_clouds_of_different_sizes_equal_the_equations(options):
    model = small(**options).double()
    clouds = [Data(pos=torch.rand(n, 3, dtype=torch.float64)) for n in (150, 1, 7, 90)]
    batch = Batch.from_data_list(clouds)
    model(batch)  # So that the batch norms have statistics.
    expected = torch.cat([reference_points.transformer(model.eval(), c.pos) for c in clouds])
    assert_close(model(batch), expected)
    order = torch.randperm(batch.num_nodes)
    shuffled = model(batch.pos[order], batch.batch[order])
    assert_close(shuffled, expected[order] if model.head == "point" else expected)


@pytest.mark.parametrize(
    "options", [{}, {"head": "point", "mixer": "tmd"}, {"radius": None}], ids=str
)
def test_each_cloud_may_have_any_size_and_place(options):
    model, pos = small(**options).double().eval(), torch.rand(300, 3, dtype=torch.float64)
    batch = torch.arange(300) // 100
    scale, place = pos.new_tensor([[20], [1e-9], [1e6]]), pos.new_tensor([[-5e3], [0], [1e6]])
    assert_close(model(pos * scale[batch] + place[batch], batch), model(pos, batch))


def test_every_parameter_is_trained_even_on_one_cloud():
    model = small(head="point", in_channels=2)
    model(Data(x=torch.randn(399, 2), pos=torch.rand(399, 3))).square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())
    assert small()(torch.rand(1, 3)).isfinite().all()


def test_the_point_head_learns_parts():
    model, batch = small(head="point"), torch.arange(4).repeat_interleave(64)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(50):
        pos = torch.rand(256, 3) - 0.5
        out, y = model(pos, batch), (pos[:, 2] > 0).long()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(out, y).backward()
        optimizer.step()
    assert (out.argmax(1) == y).float().mean() > 0.85


def test_a_cloud_without_points_keeps_its_row():
    clouds = [Data(pos=torch.rand(n, 3)) for n in (0, 20, 0)]
    model = small().eval()
    out = model(Batch.from_data_list(clouds))
    assert_close(out[1:2], model(clouds[1]))
    assert torch.equal(out[0], out[2])


def test_the_attention_graph():
    model, pos = small(radius=0.4).eval(), torch.rand(200, 3)
    graph = model.annotate(Data(pos=pos))
    assert torch.equal(graph.pos, pos[graph.n_id])
    assert torch.equal(graph.edge_index, reference_points.radius_graph(graph.pos, 0.4, loop=True))
    for weights in graph.attention.T:
        assert_close(reference.dense(graph.edge_index, weights, 25).sum(1), torch.ones(25))
    source, target = graph.n_id[graph.edge_index[:, 3]].tolist()
    assert to_networkx(graph)[source][target]["attention[2]"] == graph.attention[3, 2]


def test_errors():
    with pytest.raises(ValueError, match="'full', 'small'"):
        small(preset="tiny")
    with pytest.raises(ValueError, match=r"'pos' must have shape \[N, 3\]"):
        small()(torch.rand(2, 9, 3))
    with pytest.raises(TypeError, match="'x' must be a tensor"):
        small(in_channels=2)(Data(pos=torch.rand(9, 3)))
    with pytest.raises(ValueError, match="'softmax', 'pct'"):
        small(mixer="tmd", normalization="ptc")
    for radius in (2.0, None):
        with pytest.raises(ValueError, match=f"'radius' = {radius} gives more than 50 edges"):
            small(radius=radius, max_edges=50)(torch.rand(99, 3))
    with pytest.raises(ValueError, match="no attention weights"):
        small(mixer="tmd").annotate(Data(pos=torch.rand(9, 3)))
