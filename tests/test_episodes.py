import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_ctxdiff.episodes import Episodes


def samples(size=30):
    """Eight classes with odd numbers, in any order."""
    y = (7 * torch.arange(8) - 3).repeat(size)[torch.randperm(8 * size)]
    return torch.randn(len(y), 2, 3), y


@given(
    way=st.integers(1, 8),
    shot=st.integers(1, 3),
    queries=st.integers(0, 5),
    unlabelled=st.integers(0, 2),
    concentration=st.sampled_from([None, 1e-3, 2.0]),
)
def test_an_episode_has_what_was_asked_for(way, shot, queries, unlabelled, concentration):
    x, y = samples(10)
    options = {"way": way, "shot": shot, "queries": queries, "unlabeled": unlabelled}
    episode = Episodes(x, y, 5, **options, concentration=concentration)[-1]
    rows, neither = episode.node_sample, ~episode.train_mask & ~episode.test_mask
    assert len(rows.unique()) == len(rows) == way * (shot + unlabelled + queries)
    assert torch.equal(episode.x, x[rows])
    assert torch.equal(episode.y[:, None] == episode.y, y[rows, None] == y[rows])
    assert episode.y[episode.train_mask].bincount().tolist() == [shot] * way
    assert episode.y[neither].bincount(minlength=way).tolist() == [unlabelled] * way
    if concentration is None:
        assert episode.y[episode.test_mask].bincount(minlength=way).tolist() == [queries] * way


def test_uneven_counts_are_dirichlet_multinomial():
    episodes = Episodes(*samples(100), 600, concentration=2)
    counts = torch.stack([e.y[e.test_mask].bincount(minlength=5) for e in episodes]).double()
    assert counts.var().item() == pytest.approx(75 * 0.2 * 0.8 * (75 + 10) / (1 + 10), rel=0.1)


def test_the_order_tells_nothing():
    episodes = list(Episodes(*samples(), 500, way=2, queries=1))
    for key in ("y", "train_mask"):
        means = torch.stack([episode[key] for episode in episodes]).float().mean(0)
        assert_close(means, torch.full((4,), 0.5), atol=0.08, rtol=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_only_the_seed_decides():
    with torch.device("cpu"):
        x, y = samples()

        def rows(seed, **options):
            loader = DataLoader(Episodes(x, y, 8, seed=seed), batch_size=2, **options)
            return torch.cat([batch.node_sample for batch in loader]).view(8, -1)

        assert torch.equal(rows(1), rows(1, num_workers=2))
        assert len(torch.cat([rows(1), rows(2)]).unique(dim=0)) == 16


def test_the_transform_is_applied():
    x, y = samples()
    episode = Episodes(x, y, 1, transform=lambda data: data.update({"x": -data.x}))[0]
    assert torch.equal(episode.x, -x[episode.node_sample])


def test_errors():
    x, y = samples()
    with pytest.raises(ValueError, match="'way' is 9, but 'y' has only 8 classes"):
        Episodes(x, y, 1, way=9)
    with pytest.raises(ValueError, match="need 31 samples a class, but class -3 has only 30"):
        Episodes(x, y, 1, shot=5, queries=26)
    with pytest.raises(ValueError, match="a class for each row"):
        Episodes(x, y[1:], 1)
    with pytest.raises(IndexError):
        Episodes(x, y, 3)[3]


def test_arrays_give_the_episodes_of_tensors():
    x, y = torch.rand(40, 3, device="cpu"), torch.arange(40, device="cpu") % 5
    from_arrays = Episodes(x.flip(0).numpy()[::-1], y.numpy(), 1, queries=2)[0]
    expected = Episodes(x, y, 1, queries=2)[0]
    assert torch.equal(from_arrays.x.cpu(), expected.x)
    assert torch.equal(from_arrays.y.cpu(), expected.y)
