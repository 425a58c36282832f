"""Finding the components in which classes compete, when the graph lies on several ranks."""

import torch
from torch import Tensor

from pyg_ctxdiff.distributed.collective import concatenate, total
from pyg_ctxdiff.distributed.patch import Patch, SharedGroups
from pyg_ctxdiff.kernels import edge_max, edge_sum
from pyg_ctxdiff.models.label_propagation.problem import WEAKEST, Problem


def split(patch: Patch, weight: Tensor, labels: Tensor) -> tuple[Tensor, Problem | None]:
    """As for one process: the scores that need no diffusion, and the problem that is left."""
    name, hops = _flood(patch, labels.any(1))
    names = concatenate(name.unique())[0].unique()
    component = torch.searchsorted(names, name)
    present = (SharedGroups(component, len(names), patch.num_own).sum(labels) > 0).to(labels.dtype)
    contested = present.sum(1) > 1
    scores = present.masked_fill_(contested[:, None], 0)[component]
    if not contested.any():
        return scores, None

    nodes = contested[component].nonzero()[:, 0]
    patch, edges = patch.keep(contested[component])
    index, weight = (contested.cumsum(0) - 1)[component[nodes]], weight[edges]
    components = SharedGroups(index, int(contested.sum()), patch.num_own)
    sums = components.sum(edge_sum(weight.double(), *patch._csr))
    mean = sums / components.sum(patch._csr.ptr[0].diff().double())
    scaled = (weight / mean[index][patch.edge_index[1]]).clamp_(min=WEAKEST).to(weight.dtype)
    hops = hops[nodes].to(weight.dtype)
    return scores, Problem(nodes, patch, scaled, weight, labels[nodes], components, hops)


def _flood(patch: Patch, labelled: Tensor) -> tuple[Tensor, Tensor]:
    """The last labelled node of each node's component, or −1, and the hops to the nearest one."""
    name = patch.nodes.where(labelled, -1).double()
    hops = torch.zeros_like(patch.nodes)
    while True:
        hops += name < 0
        wider = patch._share(edge_max(name[patch.edge_index[0]], *patch._csr).maximum(name))
        if not total((wider > name).sum()):
            return name, hops
        name = wider
