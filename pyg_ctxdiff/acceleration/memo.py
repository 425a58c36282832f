"""What is derived from a caller's `edge_index`, for as long as that lives and stays the same."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.graph.adjacency import Graph, prepare_for

_MOST_TENSORS = 32  # So that a data set in memory does not grow by a sorted copy of every graph.
_memos: dict[int, "Memo"] = {}


class Memo:
    """The values are compared at each use, since a change through NumPy leaves no other trace."""

    def __init__(self, edge_index: Tensor) -> None:
        key, self._found = id(edge_index), {}  # type: ignore[var-annotated]
        self._owner = weakref.ref(edge_index, lambda _, memos=_memos: memos.pop(key, None))  # type: ignore[misc]
        self.edges: Tensor = self.get("edges", lambda: as_plain(edge_index).clone())

    @staticmethod
    def of(edge_index: Tensor) -> "Memo":
        memo = _memos.pop(id(edge_index), None)
        if memo is None or not _equal(memo.edges, as_plain(edge_index)):
            memo = Memo(edge_index)
        _memos[id(edge_index)] = memo
        for oldest in list(_memos)[:-_MOST_TENSORS]:
            _memos.pop(oldest, None)
        return memo

    def get(self, name: Hashable, find: Callable[[], Any]) -> Any:
        if name not in self._found:
            with torch.inference_mode(False):  # A tensor made in that mode could not train later.
                self._found[name] = find()
        return self._found[name]

    def graph(self, edges: Tensor, sources: int, targets: int) -> Graph:
        """Of the edges themselves, or of others that a layer made of them."""

        def sort() -> Graph:
            own = edges if edges is self.edges else edges.clone()
            pair = [edges.new_empty(count, 0) for count in (sources, targets)]
            return prepare_for(pair[0], own, None if sources == targets else pair[1])

        name = edges.size(1), sources, targets
        if name in self._found and not _equal(self._found[name].edge_index, edges):
            del self._found[name]
        return self.get(name, sort)


def as_plain(edge_index: Any) -> Tensor:
    return edge_index if type(edge_index) is Tensor else edge_index.as_tensor()


def _equal(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.device == b.device and torch.equal(a, b))
