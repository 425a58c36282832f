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
