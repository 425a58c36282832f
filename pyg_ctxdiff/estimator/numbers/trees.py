"""Extremely randomised trees, as arrays that outlast a version of scikit-learn."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

_TREES, _FOLDS = 10, 8  # So many trees leave out each fold of the labels.
_MOST_LABELS, _MOST_TRIES, _BLOCK = 16_384, 32, 4096


class Trees(NamedTuple):
    """The nodes of all trees. A leaf is both of its own children.

    Attributes:
        roots: `[trees]`.
        children: Those for a value up to the `threshold`, and above it `[nodes, 2]`.
    """

    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    depth: int

    @staticmethod
    def fit(x: np.ndarray, y: np.ndarray, copies: np.ndarray) -> tuple["Trees", np.ndarray]:
        """And each label's value without its fold. The order of the rows is as good as random."""
        number, left_out, trees = np.arange(len(y)), np.empty(len(y)), []
        tries = min(-(-2 * x.shape[1] // 3), _MOST_TRIES)
        for fold in range(min(_FOLDS, len(y))):
            out = number % _FOLDS == fold
            used = number[~out][:_MOST_LABELS]
            leaf = max(len(used) // 2000, 1)
            forest = ExtraTreesRegressor(_TREES, max_features=tries, min_samples_leaf=leaf)
            forest.set_params(random_state=fold).fit(x[used], y[used], copies[used])
            left_out[out] = forest.predict(x[out])
            trees += [tree.tree_ for tree in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes
        column, threshold, left, right, value = (
            np.concatenate([getattr(tree, name).ravel() for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right", "value")
        )
        children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
        children = np.where(left[:, None] < 0, np.arange(len(left))[:, None], children)
        parts = column.clip(min=0).astype(np.int32), threshold, children.astype(np.int32), value
        return Trees(roots, *parts, max(tree.max_depth for tree in trees)), left_out

    def __call__(self, x: np.ndarray) -> np.ndarray:
        found = []
        for block in np.array_split(x.astype(np.float32), len(x) // _BLOCK + 1):
            node = np.tile(self.roots, (len(block), 1))
            for _ in range(self.depth):
                above = np.take_along_axis(block, self.column[node], 1) > self.threshold[node]
                node = self.children[node, above.astype(np.int8)]
            found.append(self.value[node].mean(1))
        return np.concatenate(found)
