"""The checks that `test_sharding.py` runs under torchrun. Every rank makes all of the data."""

import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.testing import assert_close

from pyg_ctxdiff import ops
from pyg_ctxdiff.distributed import Shard, ShardedLabelPropagation, knn_affinity, partition
from pyg_ctxdiff.graph import knn_graph
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import Diffusivity, KNNAffinity


class Crowded(Diffusivity):
    """A user's diffusivity that sums over neighbours twice, and knows nothing of shards."""

    def from_similarity(self, q, f, graph):
        around = ops.neighbor_sum(ops.edge_sum(q, graph), q, graph)
        return q / (1 + around[graph.edge_index].sum(0) / 50)


def mine(rows, cuts=None):
    return rows.tensor_split(dist.get_world_size() if cuts is None else cuts)[dist.get_rank()]


def digits_get_the_labels_of_one_process():
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    y[30:] = -1
    edges, weight = knn_affinity(mine(x))
    assert torch.equal(edges[0], mine(knn_graph(x, 10)[0].view(-1, 10)).flatten())
    owner = partition(mine(x) + 1.7e9, edges)
    shard = Shard(owner, edges, weight)
    sizes = owner.bincount(minlength=3)
    dist.all_reduce(sizes)
    assert sizes.tolist() == [599] * 3
    unsorted = Shard(torch.full_like(owner, dist.get_rank()), edges, weight)
    assert shard.boundary_share < 0.3 < 0.8 < unsorted.boundary_share

    whole_edges, whole_weight = KNNAffinity()(x)
    expected = ContextLabelPropagation()(y, whole_edges, edge_weight=whole_weight)
    assert_close(ShardedLabelPropagation()(mine(y), shard), mine(expected))


def ragged_graphs_get_the_scores_of_one_process():
    """Two contested components, one with a single class, one with none, and lone nodes."""
    edges = torch.cat([torch.randint(20, (2, 70)) + 20 * k for k in range(4)], dim=1)
    weight, y = torch.rand(280).double() * (torch.rand(280) < 0.9), torch.full((83,), -1)
    y[[0, 1, 2, 20, 21, 22, 40, 80]] = torch.tensor([0, 1, 2, 0, 0, 3, 1, 2])
    cases = [
        (ContextLabelPropagation(), None, torch.randint(3, (83,))),
        (ContextLabelPropagation("plain"), [4, 3, 2, 1], torch.randint(2, (83,))),
        (ContextLabelPropagation(Crowded(1.0)), None, torch.randint(3, (83,))),
        (ContextLabelPropagation(None, fuse=False), None, torch.arange(83) // 40),
    ]
    for model, prior, owner in cases:
        cuts = [0, 50]  # The first rank has no rows.
        shard = Shard(mine(owner, cuts), mine(edges.T).T, mine(weight))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No label reaches")
            scores = ShardedLabelPropagation(model)(mine(y, cuts), shard, class_prior=prior)
            assert_close(scores, mine(model(y, edges, None, weight, class_prior=prior), cuts))

        cut = edges[:, (owner[edges[0]] != owner[edges[1]]) & (weight > 0)]
        assert shard.boundary_share == len(cut.unique()) / 83


def features_count_as_in_one_process():
    """Rank 2 owns no labelled node."""
    y = torch.arange(300) % 3
    x = (torch.randn(300, 40) + 3 * torch.eye(40)[y]).double()
    y[12:] = -1
    edges, weight = KNNAffinity()(x)
    shard = Shard(mine(torch.arange(300) // 7 % 3), mine(edges.T).T, mine(weight))
    for model, prior in (
        (ContextLabelPropagation(), None),
        (ContextLabelPropagation(feature_weight=0.5), [1, 2, 3]),
    ):
        expected = model.solve(y, edges, None, weight, x=x, class_prior=prior)
        assert expected.feature_weight > 0
        scores = ShardedLabelPropagation(model)(mine(y), shard, x=mine(x), class_prior=prior)
        assert_close(scores, mine(expected.scores))


def few_points_with_copies_are_searched_exactly():
    for n in (0, 1, 2, 9):
        x = torch.randint(2, (n, 2)).float()
        edges, _ = knn_affinity(mine(x), 4)
        expected = knn_graph(x, 4)
        assert torch.equal(edges, expected[:, torch.isin(expected[1], mine(torch.arange(n)))])
        assert len(partition(mine(x), edges)) == len(mine(x))


def one_ranks_bad_input_is_an_error_on_all():
    odd, x, y = dist.get_rank() == 1, torch.rand(4, 2), torch.tensor([0, 1, -1, -1])
    edges, _ = knn_affinity(x, 3)
    shard, model = Shard(partition(x, edges), edges), ShardedLabelPropagation()
    calls = {
        "On rank 1: 'x' has a NaN": lambda: knn_affinity(x / (not odd)),
        "width of 'x' must be the same": lambda: knn_affinity(x[:, int(odd) :]),
        "'k' must be the same": lambda: knn_affinity(x, 2 + odd),
        "On rank 1: 'edge_index' holds": lambda: partition(x, edges + 12 * odd),
        "On rank 1: 'owner' must be": lambda: Shard(torch.full((4,), 3 * odd), edges),
        "On rank 1: 'edge_weight' has": lambda: Shard(y.abs(), edges, torch.ones(12) - 2 * odd),
        "On rank 1: 'y' must have shape": lambda: model(y[int(odd) :], shard),
        "marks no node as labelled": lambda: model(y - 2, shard),
        "'class_prior' must be the same": lambda: model(
            y, shard, class_prior=[1, 2] if odd else None
        ),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def a_dead_rank_is_an_error_on_the_others():
    x = torch.rand(50, 2)
    edges, weight = knn_affinity(x)
    shard, model = Shard(partition(x, edges), edges, weight), ShardedLabelPropagation()
    if dist.get_rank() == 1:  # It dies with a status of 0, so that torchrun does not step in.
        model.model.diffusivity.register_forward_hook(lambda *_: os._exit(0))
    with pytest.raises(RuntimeError):
        model(torch.arange(50) % 9 - 7, shard)


if __name__ == "__main__":
    if sys.argv[1] == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.set_default_device(sys.argv[1])
    dist.init_process_group("nccl" if sys.argv[1] == "cuda" else "gloo")
    for check in (
        digits_get_the_labels_of_one_process,
        ragged_graphs_get_the_scores_of_one_process,
        features_count_as_in_one_process,
        few_points_with_copies_are_searched_exactly,
        one_ranks_bad_input_is_an_error_on_all,
        *([a_dead_rank_is_an_error_on_the_others] if sys.argv[1] == "cpu" else []),
    ):
        torch.manual_seed(0)
        check()
        sys.stdout.write(f"passed:{check.__name__};\n")
        sys.stdout.flush()
    os._exit(0)  # The broken group cannot be shut down.
