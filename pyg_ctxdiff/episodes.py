"""Few-shot episodes, drawn from any labelled samples."""

from collections.abc import Callable
from operator import index as as_int

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import (
    check_count,
    check_integers,
    check_positive,
    check_tensor,
    from_array,
)

__all__ = ["Episodes"]


class Episodes(torch.utils.data.Dataset):
    """A data set of N-way, K-shot episodes, for PyG's `DataLoader`.

    An episode is a `Data` of distinct samples in random order: `x`, their classes `y` renumbered
    from 0, `train_mask` for the labelled supports, `test_mask` for the queries, and their rows in
    the given `x` as `node_sample`. It depends only on `seed` and its own number, so workers change
    nothing; give each epoch another seed.

    Args:
        x: Samples `[N, *]`, as a tensor or an array. They keep their dtype.
        y: Their classes `[N]`, as any integers.
        num_episodes: The length of the data set.
        way: The number of classes in an episode.
        shot: The number of labelled supports a class.
        queries: The number of queries a class, or its mean if `concentration` is given.
        unlabeled: The number of unlabelled supports a class. They are in neither mask.
        concentration: Make the query counts uneven, with class proportions drawn from a Dirichlet
            distribution with this parameter. What a class is too small to supply goes to the rest.
        seed: Which episodes to draw.
        transform: A function to apply to each episode.

    Example:
        >>> episodes = Episodes(torch.randn(60, 8), torch.arange(60) % 6, 1000, way=3, queries=4)
        >>> episodes[0]
        Data(x=[15, 8], y=[15], train_mask=[15], test_mask=[15], node_sample=[15])
    """

    def __init__(
        self,
        x: Tensor | np.ndarray,
        y: Tensor | np.ndarray,
        num_episodes: int,
        *,
        way: int = 5,
        shot: int = 1,
        queries: int = 15,
        unlabeled: int = 0,
        concentration: float | None = None,
        seed: int = 0,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        x, y = from_array(x), from_array(y)
        check_tensor("x", x)
        y = check_integers("y", y)
        if x.dim() == 0 or y.shape != x.shape[:1]:
            raise ValueError(f"'y' must have a class for each row of 'x' (got {list(y.shape)})")
        self.x, self.transform = x, transform
        self.num_episodes = check_count("num_episodes", num_episodes, minimum=0)
        self.way = check_count("way", way)
        self.shot = check_count("shot", shot)
        self.queries = check_count("queries", queries, minimum=0)
        self.unlabeled = check_count("unlabeled", unlabeled, minimum=0)
        self.concentration = concentration
        if concentration is not None:
            self.concentration = check_positive("concentration", concentration)
        self.seed = check_count("seed", seed, minimum=0)

        labels = y.cpu().numpy()
        classes, self._sizes = np.unique(labels, return_counts=True)
        self._rows, self._starts = labels.argsort(kind="stable"), self._sizes.cumsum() - self._sizes
        if len(classes) < way:
            raise ValueError(f"'way' is {way}, but 'y' has only {len(classes)} classes")
        if self._sizes.min() < (needed := shot + unlabeled + queries):
            raise ValueError(
                f"'shot', 'unlabeled' and 'queries' need {needed} samples a class, but class "
                f"{classes[self._sizes.argmin()]} has only {self._sizes.min()}"
            )

    def __len__(self) -> int:
        return self.num_episodes

    def __getitem__(self, index: int) -> Data:
        rng = np.random.default_rng([self.seed, range(len(self))[as_int(index)]])
        classes = rng.choice(len(self._sizes), self.way, replace=False)
        supports = self.shot + self.unlabeled
        counts = supports + self._query_counts(rng, self._sizes[classes] - supports)
        rows = [
            self._rows[self._starts[c] + rng.choice(self._sizes[c], count, replace=False)]
            for c, count in zip(classes, counts, strict=True)
        ]
        y = np.repeat(np.arange(self.way), counts)
        rank = np.concatenate([np.arange(count) for count in counts])
        table = np.stack([np.concatenate(rows), y, rank])[:, rng.permutation(len(y))]
        sample, classes, place = torch.as_tensor(table, device=self.x.device).long().contiguous()
        episode = Data(self.x[sample], y=classes, train_mask=place < self.shot)
        episode.test_mask, episode.node_sample = place >= supports, sample
        return episode if self.transform is None else self.transform(episode)

    def _query_counts(self, rng: np.random.Generator, room: np.ndarray) -> np.ndarray:
        if self.concentration is None:
            return np.full(self.way, self.queries)
        proportions = rng.dirichlet(np.full(self.way, self.concentration)) + 1e-12
        counts = np.zeros(self.way, dtype=np.int64)
        while missing := self.way * self.queries - counts.sum():
            shares = proportions * (counts < room)
            counts = np.minimum(counts + rng.multinomial(missing, shares / shares.sum()), room)
        return counts

    def __repr__(self) -> str:
        return f"Episodes({len(self)}, way={self.way}, shot={self.shot}, queries={self.queries})"
