"""Choosing the nodes that are most worth a label."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._features import is_sparse
from pyg_ctxdiff.graph import Graph, infer_num_nodes, prepare
from pyg_ctxdiff.graph.adjacency import Adjacency
from pyg_ctxdiff.graph.components import reach
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.inputs import Inputs, read_inputs
from pyg_ctxdiff.models.label_propagation.prepared import prepare_graphs
from pyg_ctxdiff.models.labeling.cover import cover
from pyg_ctxdiff.models.labeling.sketch import sketch

_DOUBT = 15.0  # A node between two classes needs cover this much more than a sure one.
_OWN_NEED = 0.5


@torch.no_grad()
def choose_nodes(
    edge_index: Adjacency,
    n: int,
    edge_weight: Tensor | None = None,
    *,
    x: Tensor | None = None,
    num_nodes: int | None = None,
) -> Tensor:
    """The `n` nodes to label first: typical ones, from all parts of the graph.

    Once they have labels, `PropagationResult.suggest` gives the next. The graph is read as by
    `ContextLabelPropagation`. Memory is linear in its size, and equal calls give equal results.

    Args:
        edge_index: The edges `[2, E]`, or a sparse `adj_t`.
        n: How many nodes to return, if there are so many.
        edge_weight: Non-negative weights `[E]`.
        x: Features `[N, F]`, dense or sparse, in which the nodes should also be varied.
        num_nodes: By default the rows of `x`, or else the largest index plus one.

    Example:
        >>> triangles = torch.tensor([[0, 1, 2, 3, 4, 5, 2], [1, 2, 0, 4, 5, 3, 3]])
        >>> (choose_nodes(triangles, 2) // 3).sort().values
        tensor([0, 1])
    """
    if num_nodes is None:
        has_rows = is_sparse(x) or (isinstance(x, Tensor) and x.dim() > 0)
        num_nodes = len(x) if has_rows else infer_num_nodes(edge_index)  # type: ignore[arg-type]
    graph = prepare(edge_index, num_nodes)
    y = graph.edge_index.new_full((num_nodes,), -1)
    inputs = read_inputs(y, graph, edge_weight=edge_weight, x=x, required=False).on_one_process()
    with torch.autocast(y.device.type, enabled=False):
        features = None if x is None or num_nodes == 0 else prepare_graphs(inputs)[0].features
        return choose(inputs, features, n)


def choose(
    inputs: Inputs,
    features: Features | None,
    n: int,
    need: Tensor | None = None,
    reached: Tensor | None = None,
) -> Tensor:
    """`n` more nodes, given how much each `need`s a label, and which have a class so far."""
    (graph, weight), labelled = inputs.scaled, inputs.labels.nodes
    n = min(check_count("n", n, minimum=0), graph.num_nodes - len(labelled))
    if n == 0:
        return labelled.new_empty(0)
    degree = ops.edge_sum(weight, graph).clamp_(min=1e-20)
    served = labelled if inputs.guesses is None or reached is None else reached.nonzero()[:, 0]
    first = _in_unreached_components(graph, degree, served, reached, n)
    if len(first) == n:
        return first

    overlap = sketch(graph, weight, degree, 2 * (len(labelled) + n))

    def likeness(a: Tensor, b: Tensor) -> Tensor:
        out = (overlap.of(a) @ overlap.of(b).T).clamp_(min=0).square_()
        if features:
            cosine = normalize(features.mixed[a]) @ normalize(features.mixed[b]).T
            out.add_(cosine.clamp_(min=0).pow_(3), alpha=2)
        return out

    need = torch.ones_like(degree) if need is None else need
    typical = (degree / degree.median()).clamp_(1e-3, 3) ** 0.15
    if inputs.guesses is not None:  # The nodes themselves should be worth a look.
        typical *= need**_OWN_NEED
    rest = cover(likeness, need, typical, torch.cat([labelled, first]), n - len(first))
    return torch.cat([first, rest])


def need(inputs: Inputs, scores: Tensor) -> Tensor:
    """Doubtful nodes matter more, but only once the classes seem to be found.

    The share of labels that are alone in their class estimates how much of the data belongs to
    classes that have none yet (Good, Biometrika 1953).
    """
    best, second = pad(scores, (0, 1)).topk(2).values.T
    doubt = (1 - best + second).clamp_(min=0)
    if (guesses := inputs.guesses) is not None:  # They name the classes, and may be wrong.
        right = scores.gather(1, guesses.argmax(1, keepdim=True))[:, 0]
        return need_by_doubt(doubt.maximum((1 - right) * guesses.any(1)))
    counts = inputs.labels.rows.sum(0)
    return need_by_doubt((1 - counts[counts <= 1].sum() / counts.sum()) ** 3 * doubt)


def need_by_doubt(doubt: Tensor) -> Tensor:
    return 1 + _DOUBT * doubt


def _in_unreached_components(
    graph: Graph, degree: Tensor, labelled: Tensor, reached: Tensor | None, n: int
) -> Tensor:
    """The best-connected node of each component without a label, the largest component first.

    One that is tiny beside a label's share of the nodes counts only if it is left without a class.
    """
    found = reach(graph, torch.arange(len(degree), device=degree.device))
    if found.num_components == 1:
        return labelled.new_empty(0)
    component, order = found.component, degree.argsort(descending=True, stable=True)
    size = component.bincount()
    nodes = order[component[order].argsort(stable=True)[size.cumsum(0) - size]]
    wanted = size * 20 * (len(labelled) + n) >= len(degree)
    if reached is not None:
        wanted |= ~reached[nodes]
    wanted[component[labelled]] = False
    return nodes[wanted][size[wanted].argsort(descending=True, stable=True)[:n]]
