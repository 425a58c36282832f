"""The kernels behind checks of their sizes. The package's docstring has the conventions."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff import kernels
from pyg_ctxdiff._checks import check_tensor
from pyg_ctxdiff._features import as_matrix, widen
from pyg_ctxdiff._foreign import is_exported, is_transformed
from pyg_ctxdiff.graph.adjacency import Graph, require_simple
from pyg_ctxdiff.graph.derived import with_corners
from pyg_ctxdiff.graph.halo import exchanged
from pyg_ctxdiff.kernels import unfused
from pyg_ctxdiff.kernels.protocol import LOWEST_LOGIT


def neighbor_sum(x: Tensor, weight: Tensor | None, graph: Graph) -> Tensor:
    """out_i = Σ_j weight_e x_j, over the edges into i. `None` stands for weights of 1.

    Example:
        >>> from pyg_ctxdiff.graph import prepare
        >>> graph = prepare(torch.tensor([[0, 1], [2, 2]]), num_nodes=3)
        >>> neighbor_sum(torch.tensor([1.0, 10.0, 100.0]), torch.tensor([2.0, 3.0]), graph)
        tensor([ 0.,  0., 32.])
    """
    return _sum_rows(_kernels().neighbor_sum, x, weight, graph)


def difference_sum(x: Tensor, weight: Tensor | None, graph: Graph) -> Tensor:
    """out_i = Σ_j weight_e (x_i − x_j). It subtracts first, so an offset costs no precision."""
    return _sum_rows(_kernels().difference_sum, x, weight, graph)


def edge_dot(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    """out_e = a_i · b_j, for `[N]`, `[N, C]` or `[N, heads, C]`. `a` is read at the target."""
    return _kernels().edge_dot(*_pair(a, b, graph), *graph._csr).to(a.dtype)


def edge_sqdist(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    """out_e = ‖a_i − b_j‖², for `a` and `b` as in `edge_dot`."""
    if a is b:
        return _kernels().edge_sqdist(_vectors("a", a, graph), *graph._csr).to(a.dtype)
    return _kernels().edge_sqdist_between(*_pair(a, b, graph), *graph._csr).to(a.dtype)


def neighbor_max(x: Tensor, graph: Graph) -> Tensor:
    """out_i = max_j x_j in each channel, or 0 without an edge. Ties share the gradient evenly."""
    out = exchanged(_kernels().neighbor_max(_on_nodes("x", x, graph), *graph._csr), graph.halo)
    # The backward pass reads the result, which the caller may go on to change in place.
    return out.view(x.shape).to(x.dtype, copy=out.requires_grad)


def edge_score(
    a: Tensor, b: Tensor, weight: Tensor, graph: Graph, negative_slope: float = 0.2
) -> Tensor:
    """out_e = weight · LeakyReLU(a_i + b_j), the score of GATv2.

    `a` and `b` are as in `edge_dot`, and `weight` has the shape of one of their rows.
    """
    first, second = _pair(a, b, graph)
    vector = _parameter("weight", weight, first, *a.shape[1:]).reshape(first.shape[1:])
    if first.dim() == 2:
        first, second, vector = first[:, None], second[:, None], vector[None]
    out = _kernels().edge_score(first, second, vector, float(negative_slope), *graph._csr)
    return (out if a.dim() == 3 else out[:, 0]).to(a.dtype)


def neighbor_layer_max(
    a: Tensor, b: Tensor, weight: Tensor, graph: Graph, negative_slope: float = 0.0
) -> Tensor:
    """out_i = max_j `weight` LeakyReLU(a_i + b_j), as in an `EdgeConv` with two layers.

    `a` and `b` are `[N, K]`, and `weight` is `[C, K]`. The maximum is as in `neighbor_max`.
    """
    first, second = _pair(a, b, graph)
    check_tensor("weight", weight)
    if a.dim() != 2 or weight.numel() == 0:
        raise ValueError(f"'a' must be [N, K], and 'weight' not empty (got {list(a.shape)})")
    matrix = _parameter("weight", weight, first, *weight.shape[:1], a.size(1))
    out = _kernels().layer_max(first, second, matrix, float(negative_slope), *graph._csr)
    return exchanged(out, graph.halo).to(a.dtype)


def edge_softmax(score: Tensor, graph: Graph) -> Tensor:
    """The softmax over the edges into each node. No edge gets less than e⁻⁴⁰ of the largest."""
    logits = _on_edges("score", score, graph)
    if graph.halo is None and _kernels() is kernels:
        return kernels.edge_softmax(logits, *graph._csr).to(score.dtype)
    odds = _below_the_largest(logits, graph).clamp(min=LOWEST_LOGIT).exp()
    return (odds / edge_sum(odds, graph).index_select(0, graph.edge_index[1])).to(score.dtype)


def edge_log_softmax(score: Tensor, graph: Graph) -> Tensor:
    score = _below_the_largest(score, graph)
    total = edge_sum(score.clamp(min=LOWEST_LOGIT).exp(), graph)
    return score - total.index_select(0, graph.edge_index[1]).log()


def edge_sum(weight: Tensor, graph: Graph) -> Tensor:
    """out_i = Σ_j weight_e, the weighted degree."""
    out = _kernels().edge_sum(_on_edges("weight", weight, graph), *graph._csr)
    return exchanged(out, graph.halo).to(weight.dtype)


def edge_max(weight: Tensor, graph: Graph) -> Tensor:
    """out_i = max_j weight_e, or −∞ for a node without edges. It has no gradient."""
    out = _kernels().edge_max(_on_edges("weight", weight, graph).detach(), *graph._csr)
    return exchanged(out, graph.halo).to(weight.dtype)


def inverse_degree(weight: Tensor, graph: Graph) -> Tensor:
    """out_i = 1 / Σ_j weight_e, and 0 where nothing flows in (in float32, less than 10⁻³¹)."""
    degree = edge_sum(_on_edges("weight", weight, graph), graph)
    limits = torch.finfo(degree.dtype)
    least = limits.tiny / limits.eps  # Below this, gradients would overflow.
    if not (degree.requires_grad or is_transformed()):
        return torch.threshold(degree, least, torch.inf).reciprocal_().to(weight.dtype)
    dry = degree <= least
    degree = degree.masked_fill(dry, 1)
    scale = degree.detach().reciprocal()  # It keeps 1 / degree² out of the backward pass.
    return (scale.masked_fill(dry, 0) / (degree * scale)).to(weight.dtype)


def common_neighbor_sum(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    """out_e = Σ_k a_ik b_jk over the common neighbours k of i and j, for edge values `a` and `b`.

    The graph must be undirected, with no self-loops or repeated edges. An edge costs the smaller
    of its ends' degrees.
    """
    first, second = _on_edges("a", a, graph), _on_edges("b", b, graph)
    if max(a.dim(), b.dim()) > 1:
        raise ValueError("'a' and 'b' must have one number per edge, with no heads")
    csr = with_corners(require_simple(graph, "common_neighbor_sum"))
    return _two_hops().common_neighbor_sum(first, second.to(first.dtype), *csr).to(a.dtype)


def best_match_sum(x: Tensor, graph: Graph) -> Tensor:
    """out_e = Σ_{k ∈ N[i]} max_{l ∈ N[j]} exp(−‖x_k − x_l‖²), on a simple graph."""
    return _two_hops().best_match_sum(_on_nodes("x", x, graph), *graph._csr)


def _kernels() -> Any:
    return unfused if is_transformed() or is_exported() else kernels


def _two_hops() -> Any:
    """The plain forms of these have shapes that depend on the edges, and cannot be exported."""
    return unfused if is_transformed() else kernels


def _sum_rows(kernel: Any, x: Tensor, weight: Tensor | None, graph: Graph) -> Tensor:
    rows = _on_nodes("x", x, graph)
    w = rows.new_ones(graph.num_edges) if weight is None else _on_edges("weight", weight, graph)
    if w.dim() == 2:
        if x.dim() < 2 or x.size(1) != w.size(1):
            raise ValueError(
                f"'weight' has {w.size(1)} heads, so 'x' must have shape [N, {w.size(1)}, *] "
                f"(got {list(x.shape)})"
            )
        rows = rows.unflatten(1, (x.size(1), math.prod(x.shape[2:])))
    out = exchanged(kernel(rows, w.to(rows.dtype), *graph._csr), graph.halo)
    return (out if x.dim() == out.dim() else out.view(x.shape)).to(x.dtype)


def _below_the_largest(score: Tensor, graph: Graph) -> Tensor:
    largest = edge_max(score, graph).nan_to_num(posinf=torch.inf, neginf=0)
    return score - largest.index_select(0, graph.edge_index[1])


def _pair(a: Tensor, b: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    first, second = _vectors("a", a, graph), _vectors("b", b, graph)
    if a.shape != b.shape:
        raise ValueError(f"'a' has the shape {list(a.shape)}, but 'b' has {list(b.shape)}")
    return first, second.to(first.dtype)


def _vectors(name: str, values: Any, graph: Any) -> Tensor:
    """Rows to sum over, with or without heads."""
    rows = _on_nodes(name, values, graph)
    if values.dim() > 3 or (values.dim() == 3 and values.size(1) == 0):
        raise ValueError(
            f"'{name}' must have shape [N], [N, C] or [N, heads, C] (got {list(values.shape)})"
        )
    return widen(values) if values.dim() == 3 else rows


def _parameter(name: str, values: Any, like: Tensor, *shape: int) -> Tensor:
    check_tensor(name, values, like.device)
    if values.shape != shape:
        raise ValueError(f"'{name}' must have shape {list(shape)} (got {list(values.shape)})")
    return values.to(like.dtype)


def _on_nodes(name: str, values: Any, graph: Any) -> Tensor:
    rows = _read(name, values, graph)
    if rows.size(0) != graph.num_nodes:
        raise ValueError(
            f"'{name}' must have a row for each of the {graph.num_nodes} nodes (got {len(rows)})"
        )
    return rows


def _on_edges(name: str, values: Any, graph: Any) -> Tensor:
    rows = _read(name, values, graph)
    if values.size(0) != graph.num_edges or values.dim() > 2 or rows.size(1) == 0:
        raise ValueError(
            f"'{name}' must have shape [{graph.num_edges}], a number per edge, or one per head too "
            f"(got {list(values.shape)})"
        )
    return values.to(rows.dtype)


def _read(name: str, values: Any, graph: Any) -> Tensor:
    if not isinstance(graph, Graph):
        raise TypeError(f"'graph' must come from graph.prepare (got {type(graph).__name__})")
    check_tensor(name, values, graph.edge_index.device)
    return as_matrix(name, values)
