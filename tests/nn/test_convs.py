"""The two convolutions in PyG's own tools. `test_contract` has them on one set of nodes."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import DirGNNConv, HeteroConv, to_hetero
from torch_geometric.nn.models.basic_gnn import BasicGNN

from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusionConv, OffsetAttention, OffsetAttentionConv
from tests import reference_conv

KINDS = {
    "diffusion": (ContextDiffusionConv, reference_conv.diffusion),
    "attention": (partial(OffsetAttentionConv, heads=2, edge_dim=-1), reference_conv.attention),
}
both = pytest.mark.parametrize("kind", KINDS)
convs = pytest.mark.parametrize(
    "conv", [ContextDiffusionConv, partial(OffsetAttentionConv, heads=3)], ids=list(KINDS)
)


def bipartite(kind, sources=7, targets=4):
    """Two sets of nodes, distinct edges in the order of a sparse matrix, and their values."""
    x = torch.randn(sources, 5).double(), torch.randn(targets, 3).double()
    edges = (torch.rand(targets, sources) < 0.5).nonzero().T.flip(0)
    return x, edges, torch.rand(edges.size(1), *[2] * (kind == "attention")).double()


def shaken(layer, *inputs):
    """Away from its start, where some weights are zero or equal."""
    layer.double()(*inputs)
    for parameter in layer.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return layer


@both
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("sizes", [(7, 4), (3, 8)])
@pytest.mark.parametrize("in_channels", [-1, (5, 3), (5, -1)], ids=str)
def test_two_sets_of_nodes(kind, fuse, sizes, in_channels):
    (make, equation), inputs = KINDS[kind], bipartite(kind, *sizes)
    layer = shaken(make(in_channels, 5, fuse=fuse), *inputs)
    results = layer(*inputs), equation(layer, *inputs)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(t.sin().sum(), [*layer.parameters()]) for t in results))


@both
@pytest.mark.parametrize("form", ["coo", "prepared", "SparseTensor"])
def test_other_forms_of_edges_between_two_sets(kind, form):
    x, edges, values = inputs = bipartite(kind)
    layer = shaken(KINDS[kind][0](-1, 4), *inputs)
    if form == "prepared":
        other = prepare(edges, 7), values
    elif form == "coo":
        shape = 4, 7, *values.shape[1:]
        other = (torch.sparse_coo_tensor(edges.flip(0), values, shape, check_invariants=True),)
    else:
        sparse = pytest.importorskip("torch_sparse").SparseTensor
        other = (sparse.from_edge_index(edges.flip(0), values, (4, 7)),)
    assert_close(layer(x, *other), layer(*inputs))


@both
def test_bad_input_between_two_sets(kind):
    x, edges, values = inputs = bipartite(kind)
    layer = shaken(KINDS[kind][0](-1, 4), *inputs)
    with pytest.raises(ValueError, match="'edge_index' has a target out of range"):
        layer(x, edges.clamp(min=4), values)
    with pytest.raises(ValueError, match="'x' must have 3 channels"):
        layer((x[0], x[0]), edges, values)
    with pytest.raises(TypeError, match="a pair of tensors"):
        layer((x[0], None), edges, values)


def test_edge_features_and_edge_dim_go_together():
    x, edges = torch.rand(3, 4), torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match="no 'edge_dim'"):
        OffsetAttentionConv(4, 4)(x, edges, torch.ones(1, 2))
    with pytest.raises(TypeError, match="'edge_attr'"):
        OffsetAttentionConv(4, 4, edge_dim=2)(x, edges)
    with pytest.raises(ValueError, match="'edge_attr' must have 2 channels"):
        OffsetAttentionConv(4, 4, edge_dim=2)(x, edges, torch.ones(1))


def test_each_head_shares_out_its_attention():
    x, edges, attr = bipartite("attention")
    layer = OffsetAttentionConv(-1, 6, heads=3, edge_dim=2).double()
    _, (same, alpha) = layer(x, edges, attr, return_attention_weights=True)
    total = alpha.new_zeros(4, 3).index_add_(0, same[1], alpha)
    assert_close(total[edges[1]], torch.ones_like(alpha))
    assert not torch.allclose(alpha[:, 0], alpha[:, 1])


@both
def test_a_lazy_layer_loads_trained_weights(kind):
    make, inputs = partial(KINDS[kind][0], -1, 4), bipartite(kind)
    trained, fresh = shaken(make(), *inputs), copy.deepcopy(make()).double()
    fresh.load_state_dict(trained.state_dict())
    assert_close(fresh(*inputs), trained(*inputs))


@pytest.mark.parametrize("in_channels", [-1, 64])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_diffusivity_starts_edge_stopping_at_any_scale(in_channels, scale):
    x = scale * torch.randn(2, 64)[[0, 0, 1]]
    layer = ContextDiffusionConv(in_channels, 4)
    _, q = layer(x, torch.tensor([[1, 2], [0, 0]]), return_diffusivity=True)
    assert q[0] == 1
    assert 0.1 < q[1] < 0.8


def gnn(conv, num_layers=2, **options):
    class GNN(BasicGNN):
        supports_edge_weight = supports_edge_attr = False

        def init_conv(self, in_channels, out_channels):
            return conv(in_channels, out_channels)

    return GNN(-1, 16, num_layers, 4, **options)


@convs
def test_basic_gnn_learns_the_karate_club_and_is_explained(conv, device):
    with torch.device("cpu"):
        data = KarateClub()[0].to(device)
    model = gnn(conv, jk="cat")
    model(data.x, data.edge_index)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(out := model(data.x, data.edge_index), data.y).backward()
        optimizer.step()
    assert torch.equal(out.argmax(1), data.y)

    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, edge_mask_type="object")
    mask = explainer(data.x, data.edge_index, index=16).edge_mask
    near = torch.isin(data.edge_index[1], torch.tensor([5, 6, 16]))
    assert torch.equal(mask > 0, near)


@convs
def test_whole_neighbourhoods_from_a_loader_give_the_full_result(conv):
    pytest.importorskip("torch_sparse")
    with torch.device("cpu"):
        data, model = KarateClub()[0], gnn(conv)
        data.x = torch.randn(34, 5).double()
        expected = shaken(model, data.x, data.edge_index)(data.x, data.edge_index)
        batches = NeighborLoader(data, [-1, -1], batch_size=9)
        parts = [model(b.x, b.edge_index)[: b.batch_size] for b in batches]
    assert_close(torch.cat(parts), expected)


@convs
@pytest.mark.parametrize("wrapper", ["to_hetero", "HeteroConv"])
def test_across_node_types(conv, wrapper):
    (users, items), edges, _ = bipartite("diffusion")
    x = {"user": users, "item": items}
    relations = {("user", "buys", "item"): edges, ("item", "suits", "user"): edges.flip(0)}
    relations["user", "knows", "user"] = edges
    if wrapper == "HeteroConv":
        model = HeteroConv({key: conv(-1, 6) for key in relations})
        layers = [model.convs[key] for key in relations]
    else:
        model = to_hetero(gnn(conv), (list(x), list(relations)))
        assert shaken(model, x, relations)(x, relations)["item"].shape == (4, 4)
        model = to_hetero(gnn(conv, 1), (list(x), list(relations)))
        layers = [part for part in model.modules() if hasattr(part, "own")]
    out = shaken(model, x, relations)(x, relations)
    assert_close(out["item"], layers[0]((users, items), edges))
    assert_close(out["user"], layers[1]((items, users), edges.flip(0)) + layers[2](users, edges))


@pytest.mark.parametrize("conv", [ContextDiffusionConv, OffsetAttentionConv, OffsetAttention])
def test_both_directions(conv):
    x, edges = torch.randn(6, 4), torch.randint(6, (2, 12))
    model = DirGNNConv(conv(4) if conv is OffsetAttention else conv(4, 4)).eval()
    mean = (model.conv_in(x, edges) + model.conv_out(x, edges.flip(0))) / 2
    assert_close(model(x, edges), mean + model.lin(x))


@pytest.mark.parametrize("out_channels", [3, 10])
def test_every_head_counts(out_channels):
    layer = OffsetAttentionConv(4, out_channels, heads=8)
    layer(torch.randn(6, 4), torch.randint(6, (2, 30))).square().sum().backward()
    assert layer.key.weight.grad.any(1).all()


@convs
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_features_give_what_dense_ones_give(conv, layout):
    x, edges = torch.randn(9, 5).double().relu(), torch.randint(9, (2, 30))
    layer = shaken(conv(-1, 6), x.to_sparse(layout=layout), edges)
    results = layer(x.to_sparse(layout=layout), edges), layer(x, edges)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(t.sin().sum(), [*layer.parameters()]) for t in results))


@convs
def test_dropout_acts_in_training_alone(conv):
    inputs = torch.randn(9, 5).double(), torch.randint(9, (2, 30))
    plain, dropping = shaken(conv(5, 6), *inputs), conv(5, 6, dropout=0.5).double()
    dropping.load_state_dict(plain.state_dict())
    assert not torch.allclose(dropping(*inputs), plain(*inputs), atol=1e-3)
    assert_close(dropping.eval()(*inputs), plain(*inputs))


@convs
def test_one_label_a_class_is_not_learned_by_heart(conv):
    """GCNConv gets 77% of the club right in this way."""
    data, shares = KarateClub()[0], []
    for _ in range(3):
        first, second, train = conv(34, 32), conv(32, 4), data.train_mask
        optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)
        for _ in range(50):
            optimizer.zero_grad()
            logits = second(first(data.x, data.edge_index).relu(), data.edge_index)
            torch.nn.functional.cross_entropy(logits[train], data.y[train]).backward()
            optimizer.step()
        shares.append((logits.argmax(1) == data.y)[~train].float().mean())
    assert sum(shares) / 3 > 0.7
