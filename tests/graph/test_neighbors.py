import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_ctxdiff.graph import knn, knn_graph
from pyg_ctxdiff.kernels.portable import points
from pyg_ctxdiff.kernels.search import bounds, candidates, scan
from tests import reference

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=[3, 12, 40])
def features(request):
    """The tree or the table, and the products."""
    return request.param


def pad(x, features):
    return torch.nn.functional.pad(x, (0, features - x.size(1)))


def in_degrees(edges, n):
    return edges[1].bincount(minlength=n).tolist()


def assert_exact(x, k, batch=None):
    assert torch.equal(knn_graph(x, k, batch), reference.knn_graph(x, k, batch))


@given(
    sizes=st.tuples(st.integers(1, 60), st.integers(1, 30)),
    k=st.integers(1, 12),
    levels=st.sampled_from([1, 3, 1000]),
    num_graphs=st.integers(1, 5),
)
def test_random_points_with_ties(features, sizes, k, levels, num_graphs):
    x, y = (torch.randint(levels, (n, features)).float() for n in sizes)
    batch_x, batch_y = (7 * torch.randint(num_graphs, (n,)) for n in sizes)
    assert_exact(x, k, batch_x)
    assert torch.equal(knn(x, y, k, batch_x, batch_y), reference.knn(x, y, k, batch_x, batch_y))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "kind", ["normal", "thin", "outlier", "binary", "codes", "copies", "far", "huge", "tiny"]
)
def test_the_shortlist_is_exact(kind, dtype, monkeypatch):
    monkeypatch.setattr(scan, "_TILE", 256)
    monkeypatch.setattr(candidates, "product_dtype", lambda: dtype)
    x = torch.randn(700, 40)
    x = {
        "thin": x[:, :2] @ x[:2],
        "outlier": x * torch.where(torch.arange(700) == 5, 1e6, 1)[:, None],
        "binary": (x > 1.5).float(),
        "codes": (x > 1.5) * 0.3,
        "copies": x[torch.randint(30, (700,))],
        "far": x + 1e3 * x[torch.arange(700) % 2],
        "huge": x * 1e30,
        "tiny": x * 1e-30,
    }.get(kind, x)
    assert scan.pays(x, x, 6)
    assert_exact(x, 5)
    assert torch.equal(knn(x[:400], x[400:], 5), reference.knn(x[:400], x[400:], 5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_lower_bounds_hold_and_are_close(dtype):
    x = torch.randn(300, 64) + 50
    lower = bounds.Bounds(x, x, dtype)
    gap = reference.sqdist(x.double()) - torch.add(*lower.table(x)).double() * lower.unit
    assert 0 <= gap.min() < gap.max() <= lower.slack() < 0.1


@pytest.mark.parametrize("kind", ["normal", "binary", "one-hot", "copies"])
def test_ties_need_no_second_search(kind, monkeypatch):
    x = torch.randn(3000, 32)
    x = {
        "binary": (x > 1.5).float(),
        "one-hot": torch.eye(32)[x.argmax(1)] / 3,
        "copies": x[torch.randint(5, (3000,))],
    }.get(kind, x)
    index, pending = scan.nearest(x.cpu(), x.cpu(), 6)
    assert len(pending) == 0
    assert index[:200].flatten().tolist() == reference.knn(x, x[:200], 6)[0].tolist()


@pytest.mark.parametrize("size", [0, 3000])
def test_small_graphs_with_no_room_for_one_table(size, monkeypatch):
    monkeypatch.setattr(points, "TABLE", size)
    assert_exact(torch.randint(5, (400, 3)).float(), 4, torch.randint(10, (400,)))


def test_lower_matrix_precision_changes_nothing(features, device):
    x = torch.randn(600, features)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type):
            assert_exact(x, 5)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_identical_points(features):
    edges = knn_graph(torch.ones(6, features), 2)
    assert edges[0].view(6, 2).tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1], [0, 1]]


def test_masses_of_duplicates(features):
    x = torch.randn(2, features).repeat(2000, 1)
    assert knn_graph(x, 2)[0, -4:].tolist() == [0, 2, 1, 3]


@pytest.mark.parametrize("kind", ["random", "sorted", "lattice"])
def test_deep_trees(kind):
    x = torch.randint(9, (1500, 3)).float() if kind == "lattice" else torch.randn(1500, 3)
    assert_exact(x.sort(0).values if kind == "sorted" else x, 20, torch.randint(2, (1500,)))


def test_graphs_smaller_than_k(features):
    batch = torch.repeat_interleave(torch.tensor([1, 3, 20]))
    assert (
        in_degrees(knn_graph(torch.randn(24, features), 5, batch), 24) == [0] + [2] * 3 + [5] * 20
    )


def test_interleaved_clouds(features):
    assert_exact(torch.randn(1500, features), 4, torch.arange(1500) % 2)
    assert_exact(torch.randn(900, features), 4, torch.randint(40, (900,)))


def test_offsets_and_far_groups(features):
    x = torch.rand(600, features)
    assert_exact(x + 1000, 5)
    assert_exact(x + 1e4 * torch.randint(3, (600, 1)), 5)
    assert_exact(x.double() + 1e9 * torch.randint(3, (600, 1)), 5)


def test_points_a_million_apart(features):
    assert knn_graph(pad(1e6 * torch.eye(3), features), 2).tolist() == [
        [1, 2, 0, 2, 0, 1],
        [0, 0, 1, 1, 2, 2],
    ]


@pytest.mark.parametrize("block", [64, 1 << 20])
def test_lattice_ties_go_to_the_lower_index(features, block, monkeypatch):
    monkeypatch.setattr(bounds, "block_size", lambda x: block)
    x = pad(torch.cartesian_prod(torch.arange(5.0), torch.arange(5.0)), features)
    assert knn_graph(x, 3)[0].view(25, 3)[12].tolist() == [7, 11, 13]
    assert_exact(x, 3)


def test_large_k(features):
    x = torch.randn(300, features)
    assert knn_graph(x, 150).size(1) == 45_000
    assert_exact(x, 150)


def test_loops_come_first_even_among_duplicates():
    assert knn_graph(torch.zeros(3), 2, loop=True).tolist() == [
        [0, 1, 1, 0, 2, 0],
        [0, 0, 1, 1, 2, 2],
    ]


def test_cosine_orders_by_angle_and_zero_is_orthogonal():
    angle = torch.tensor([0.0, 100, 10, 80, 170, 0]).deg2rad()
    length = torch.tensor([1.0, 0.01, 500, 3, 1, 0])
    x = torch.stack([angle.cos(), angle.sin()], dim=1) * length[:, None]
    assert knn_graph(x, 5, cosine=True)[0, :5].tolist() == [2, 3, 5, 1, 4]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
def test_other_dtypes_and_strides(features, dtype):
    x = (200 * torch.rand(features, 100)).to(dtype).T[::2]
    assert torch.equal(knn_graph(x, 4), reference.knn_graph(x.float(), 4))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_names_the_first_row_that_is_not_finite(value):
    x = torch.randn(10, 3)
    x[4, 1] = x[7, 0] = value
    with pytest.raises(ValueError, match=r"'x'.*row 4"):
        knn_graph(x, 2)
    with pytest.raises(ValueError, match=r"'y'.*row 4"):
        knn(x[:3], x, 2)


def test_empty_inputs():
    x = torch.randn(4, 3)
    assert knn_graph(x[:0], 2).shape == knn(x[:0], x, 2).shape == knn(x, x[:0], 2).shape == (2, 0)


def test_errors():
    x = torch.randn(4, 3)
    with pytest.raises(ValueError, match="'k'"):
        knn_graph(x, 0)
    with pytest.raises(TypeError, match="'k'"):
        knn_graph(x, 2.5)
    with pytest.raises(ValueError, match="3 features, but 'y' has 2"):
        knn(x, x[:, :2], 1)
    with pytest.raises(ValueError, match="together"):
        knn(x, x, 1, torch.zeros(4, dtype=torch.long))
    with pytest.raises(ValueError, match="overflow"):
        knn_graph(x.double() * 1e200, 1)


def test_integers_beyond_float32():
    times = 1_700_000_000 + torch.tensor([0, 50, 1, 51])
    assert knn_graph(times, 1)[0].tolist() == [2, 3, 0, 1]


def test_queries_by_angle():
    x, y = torch.randn(30, 4), torch.randn(9, 4)
    expected = torch.cosine_similarity(y[:, None], x, dim=2).topk(3).indices
    assert torch.equal(knn(x, y, 3, cosine=True)[0], expected.flatten())


@pytest.mark.parametrize("cosine", [False, True])
def test_sparse_points_get_the_neighbours_of_dense_ones(cosine, monkeypatch):
    """Small integers make many exact ties, and some rows are empty."""
    monkeypatch.setattr("pyg_ctxdiff.kernels.search.sparse._BLOCK", 500)
    x, y = (torch.randint(3, (n, 9)) * (torch.rand(n, 9) < 0.3) for n in (60, 25))
    edges, sqdist = knn(x.to_sparse(), y.to_sparse_csr(), 7, cosine=cosine, return_sqdist=True)
    expected = knn(x, y, 7, cosine=cosine, return_sqdist=True)
    torch.testing.assert_close(sqdist, expected[1])
    if not cosine:
        assert torch.equal(edges, reference.knn(x, y, 7))
        assert torch.equal(sqdist, (x[edges[0]] - y[edges[1]]).square().sum(1).double())
