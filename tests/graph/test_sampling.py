import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_ctxdiff.graph import fps
from tests import reference_points

pytestmark = pytest.mark.usefixtures("backend")


@given(
    n=st.integers(0, 60),
    levels=st.sampled_from([1, 3, 1000]),
    ratio=st.sampled_from([0.001, 0.25, 0.5, 1]),
    num_graphs=st.integers(1, 4),
)
def test_random_points_with_ties(n, levels, ratio, num_graphs):
    x, batch = torch.randint(levels, (n, 3)) + 1e6, 5 * torch.randint(num_graphs, (n,))
    expected = []
    for graph in batch.unique():
        rows = (batch == graph).nonzero()[:, 0]
        expected += rows[reference_points.fps(x[rows], math.ceil(ratio * len(rows)))].tolist()
    assert fps(x, batch, ratio, random_start=False).tolist() == expected


def test_the_random_start_follows_torchs_seed():
    x, starts = torch.rand(30, 2), set()
    for seed in range(10):
        torch.manual_seed(seed)
        index = fps(x, ratio=0.1)
        assert torch.equal(index, reference_points.fps(x, 3, index[0]))
        torch.manual_seed(seed)
        assert torch.equal(fps(x, ratio=0.1), index)
        starts.add(int(index[0]))
    assert len(starts) > 4


@pytest.mark.parametrize("ratio", [0, 1.5, torch.nan])
def test_a_bad_ratio(ratio):
    with pytest.raises(ValueError, match="'ratio'"):
        fps(torch.eye(3), ratio=ratio)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"ratio": [0.5, 0.9, 0.1]}, (5, 3)),
        ({"ratio": torch.tensor([0.3, 0.9, 0.1], device="cpu")}, (3, 3)),
        ({"ratio": torch.tensor(0.2, device="cpu")}, (2, 6)),
        ({"num_samples": 7}, (7, 7)),
        ({"num_samples": 12}, (10, 12)),
        ({"num_samples": 10**30}, (10, 30)),
    ],
)
def test_counts_for_each_cloud(options, counts):
    x, batch = torch.rand(40, 3), 2 * (torch.arange(40) >= 10)
    expected = reference_points.fps(x[:10], counts[0]), 10 + reference_points.fps(x[10:], counts[1])
    for clouds in ({"batch": batch}, {"ptr": [0, 10, 10, 40]}):
        assert torch.equal(fps(x, random_start=False, **clouds, **options), torch.cat(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ptr": [0, 2]}, "'ptr' must rise from 0 to 3"),
        ({"ptr": [0, 4, 3]}, "'ptr' must rise"),
        ({"ptr": [0.0, 3.0]}, "'ptr' must hold integers"),
        ({"ptr": [0, 3], "batch": [0, 0, 0]}, "not both"),
        ({"ptr": [0, 1, 2, 3], "ratio": [0.5, 0.5]}, "2 values, but there are 3 graphs"),
        ({"ratio": [0.5, 2]}, "'ratio' must be at most 1"),
        ({"ratio": [0.5, 0.2]}, "2 values, but there are 1 graphs"),
        ({"num_samples": 0}, "'num_samples'"),
    ],
)
def test_bad_counts(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fps(torch.eye(3), **options)
