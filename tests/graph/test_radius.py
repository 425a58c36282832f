import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_ctxdiff.graph import complete_graph, radius, radius_graph
from pyg_ctxdiff.kernels.search import bounds
from tests import reference, reference_points

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=[3, 12])
def features(request):
    """The tree or the table, and the products."""
    return request.param


def assert_exact(x, r, features, *options):
    x = torch.nn.functional.pad(x, (0, features - x.size(1)))
    edges = radius_graph(x, r, *options)
    assert torch.equal(edges, reference_points.radius_graph(x, r, *options))
    return edges


@given(
    n=st.integers(0, 70),
    levels=st.sampled_from([1, 4, 12]),
    r=st.sampled_from([0.5, 1, 3, 5, 1e30]),
    loop=st.booleans(),
    cap=st.sampled_from([None, 1, 3, 20, 10**9]),
    num_graphs=st.integers(1, 4),
)
def test_random_points_with_ties(features, n, levels, r, loop, cap, num_graphs):
    x, batch = torch.randint(levels, (n, 3)).float(), 10**9 * torch.randint(num_graphs, (n,))
    assert_exact(x, r, features, batch, loop, cap)


def test_offsets_and_far_groups(features, monkeypatch):
    monkeypatch.setattr(bounds, "block_size", lambda x: 20_000)
    x = torch.rand(600, 3) + 1000 + 1e4 * torch.randint(2, (600, 1))
    assert assert_exact(x, 0.2, features).size(1) > 2000


def test_no_cap_unless_asked_for(features):
    x = torch.rand(300, 3)
    assert assert_exact(x, 2.0, features).size(1) == 300 * 299
    capped = assert_exact(x[:200], 2.0, features, None, False, 16)
    assert set(map(tuple, capped.T.tolist())) == set(
        map(tuple, reference.knn_graph(x[:200], 16).T.tolist())
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.int16])
def test_other_dtypes_and_strides(dtype):
    x = (20 * torch.rand(3, 100)).to(dtype).T
    assert torch.equal(radius_graph(x, 5), reference_points.radius_graph(x, 5))


def test_too_many_edges_are_refused_before_they_are_built(features):
    assert radius_graph(torch.zeros(10, features), 1, max_edges=90).size(1) == 90
    with pytest.raises(ValueError, match="more than 89 edges"):
        radius_graph(torch.zeros(10, features), 1, max_edges=89)
    with pytest.raises(ValueError, match="'max_num_neighbors'"):  # All of them would take 640 GB.
        radius_graph(torch.rand(200_000, features), 9, max_edges=10**6)


def test_errors():
    for r in (0, -1, torch.nan, "1"):
        with pytest.raises((TypeError, ValueError), match="'r'"):
            radius_graph(torch.eye(3), r)
    with pytest.raises(ValueError, match="row 1"):
        radius_graph(torch.tensor([0, torch.inf]), 1)


@given(graphs=st.lists(st.integers(0, 3), max_size=12), loop=st.booleans())
def test_complete_graphs(graphs, loop):
    batch = torch.tensor(graphs, dtype=torch.long)
    expected = reference_points.radius_graph(torch.zeros(len(batch), 1), 1, batch, loop)
    assert torch.equal(complete_graph(batch, loop), expected)


@given(
    sizes=st.tuples(st.integers(0, 70), st.integers(0, 70)),
    r=st.sampled_from([0.5, 1, 3, 1e30]),
    cap=st.sampled_from([None, 1, 4, 10**9]),
    num_graphs=st.integers(1, 6),
)
def test_between_two_sets(features, sizes, r, cap, num_graphs):
    x, y = (torch.randint(5, (n, 3)).float() + 1000 for n in sizes)
    batch_x, batch_y = (10**9 * torch.randint(num_graphs, (n,)) for n in sizes)
    expected = []
    for i, query in enumerate(y):
        sqdist = (x - query).square().sum(1).tolist()
        near = [j for j in range(len(x)) if sqdist[j] <= r * r and batch_x[j] == batch_y[i]]
        expected += [[i, j] for j in sorted(sorted(near, key=sqdist.__getitem__)[:cap])]
    x, y = (torch.nn.functional.pad(points, (0, features - 3)) for points in (x, y.double()))
    assert radius(x, y, r, batch_x, batch_y, cap).T.tolist() == expected


def test_too_many_pairs_between_two_sets(features):
    x = torch.rand(50, features)
    with pytest.raises(ValueError, match="more than 100 edges"):
        radius(x, x[:10], 9.0, max_edges=100)
    assert radius(x, x[:10], 9.0, max_num_neighbors=1, max_edges=100).tolist() == [[*range(10)]] * 2
