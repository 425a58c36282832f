"""Complete graphs."""

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_batch, check_count, check_size, check_tensor
from pyg_ctxdiff.graph.within import MAX_EDGES


def complete_graph(batch: Tensor, loop: bool = False, *, max_edges: int = MAX_EDGES) -> Tensor:
    """Connect all pairs of nodes within each graph, in O(E) time and memory.

    Args:
        batch: Each node's graph `[N]`, in any order.
        loop: Connect each node to itself too.
        max_edges: Refuse to build more edges than this.

    Returns:
        Edges `[2, E]`, sorted by target and then by source.

    Example:
        >>> complete_graph(torch.tensor([0, 1, 0]))
        tensor([[2, 0],
                [0, 2]])
    """
    check_tensor("batch", batch)
    batch = check_batch("batch", batch, batch.numel(), batch.device)
    graphs, order = batch.sort(stable=True)
    first = torch.searchsorted(graphs, batch.contiguous())
    size = torch.searchsorted(graphs, batch.contiguous(), right=True) - first
    total = int(size.sum())
    if total - (0 if loop else len(batch)) > check_count("max_edges", max_edges, minimum=0):
        raise ValueError(
            f"all pairs within 'batch' make more than {max_edges:,} edges; use the edges of "
            "knn_graph or radius_graph instead, or raise 'max_edges'"
        )
    check_size(f"all pairs within 'batch' make {total:,} edges", 60 * total)
    target = torch.repeat_interleave(size, output_size=total)
    source = order[
        torch.arange(total, device=batch.device) + (first + size - size.cumsum(0))[target]
    ]
    edges = torch.stack([source, target])
    return edges if loop else edges[:, source != target]
