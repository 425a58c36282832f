"""The graph that the edge-labeling GNN runs on, and the labels that its edges start from."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph, complete_graph, prepare


class Layout(NamedTuple):
    """A graph whose first N nodes are the samples, and whose others are copies of supports."""

    graph: Graph
    sample: Tensor  # The sample that each node stands for.
    labels: Tensor  # Each node's known class, as a row that sums to 1, or else zeros.
    query: Tensor  # Whether each node is a query.
    batch: Tensor  # The nodes that see each other share a number.


def lay_out(
    labels: Tensor, query: Tensor, batch: Tensor, transductive: bool, max_edges: int
) -> Layout:
    sample = torch.arange(len(batch), device=batch.device)
    if not transductive:
        sample, batch = _one_graph_per_query(query, batch, max_edges)
    try:
        edges = complete_graph(batch, max_edges=max_edges)
    except ValueError:
        raise _too_large(max_edges) from None
    return Layout(prepare(edges, len(sample)), sample, labels[sample], query[sample], batch)


def first_edge_labels(layout: Layout) -> Tensor:
    """(1, 0) between supports of one class, (0, 1) between others, and else (½, ½)."""
    both_known = layout.labels.any(1)[layout.graph.edge_index].all(0)
    same = ops.edge_dot(layout.labels, layout.labels, layout.graph).clamp(max=1)
    same = same.where(both_known, 0.5)
    return torch.stack([same, 1 - same], dim=1)


def _one_graph_per_query(query: Tensor, batch: Tensor, max_edges: int) -> tuple[Tensor, Tensor]:
    """Move each query to a new graph, with a copy of its episode's supports."""
    batch = batch.unique(return_inverse=True)[1]
    episodes, order = batch[~query].sort(stable=True)
    supports = (~query).nonzero()[order, 0]
    first = torch.searchsorted(episodes, batch[query])
    size = torch.searchsorted(episodes, batch[query], right=True) - first
    if size.sum() > max_edges:
        raise _too_large(max_edges)
    owner = torch.repeat_interleave(size)
    place = torch.arange(len(owner), device=batch.device) - (size.cumsum(0) - size)[owner]
    nodes = torch.arange(len(batch), device=batch.device)
    graphs = torch.where(query, len(batch) + query.cumsum(0) - 1, batch)
    copies = supports[first[owner] + place]
    return torch.cat([nodes, copies]), torch.cat([graphs, len(batch) + owner])


def _too_large(max_edges: int) -> ValueError:
    return ValueError(
        f"the episodes of 'batch' have more than {max_edges:,} pairs; pass fewer at once, raise "
        "'max_edges', or use ContextLabelPropagation on a kNN graph"
    )
