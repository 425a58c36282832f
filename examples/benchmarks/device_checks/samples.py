"""Generated inputs, in float32 on the CPU. None of them depends on the code under test."""

from functools import lru_cache, partial

import torch
from scipy.spatial import KDTree
from torch_geometric.utils import remove_self_loops, to_undirected

_EPISODE = torch.tensor([0, 1, 2, 0, 1, 2] + [-1] * 14)


@lru_cache(2)
def sample(num_nodes, channels):
    """Every input that a case may ask for, by name."""
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    node, pos = torch.arange(num_nodes), random(num_nodes, 3)
    k = min(10, num_nodes // 4)
    neighbors = torch.from_numpy(KDTree(pos.numpy()).query(pos.numpy(), k + 1)[1][:, 1:]).long()
    nearest = torch.stack([neighbors.flatten(), node.repeat_interleave(k)])
    hub = torch.stack([node, 0 * node])[:, :150]  # One row is longer than a kernel's block.
    edge_index = to_undirected(remove_self_loops(torch.cat([nearest, hub], dim=1))[0])
    num_edges, side = edge_index.size(1), max(4, int((num_nodes / 2) ** 0.5))
    edge_index = edge_index[:, random(num_edges).argsort()]
    weight, diffusivity = 0.2 + 0.35 * random(2, num_nodes)[:, edge_index].sum(1)
    image = 0.5 * random(2, 1, side, side + 1)
    image[..., side // 4 : -side // 4, side // 3 : -side // 4] += 0.5
    markers = torch.zeros_like(image[:, 0], dtype=torch.long)
    markers[:, 0], markers[:, side // 2, side // 2] = 1, 2
    return {
        "x": random(num_nodes, channels) * 2 / channels**0.5,  # Distances are about 1.
        "pos": pos,
        "neighbors": neighbors,
        "edge_index": edge_index,
        "edge_weight": weight,
        "diffusivity": diffusivity,
        "edge_attr": 0.1 + random(num_edges, 2),
        "phi": 4 * random(num_nodes) - 2,
        "labels": torch.where(node < 6 + num_nodes // 100, (3 * pos[:, 0]).long(), -1),
        "episode_labels": _EPISODE[node % len(_EPISODE)],
        "episode": node // len(_EPISODE),
        "cloud": node * max(2, num_nodes // 1000) // num_nodes,
        "image": image,
        "markers": markers,
    }


def blobs(num_nodes, channels, num_classes=10):
    """Features and classes. The classes touch, so that the solver has borders to find."""
    normal = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    y = torch.arange(num_nodes) % num_classes
    latent = 3.5 * torch.eye(num_classes)[y] + normal(num_nodes, num_classes)
    return latent @ normal(num_classes, channels) + 0.1 * normal(num_nodes, channels), y


def few_labels(y, per_class):
    """The classes of the first few nodes of each class, and -1 for the others."""
    rank = torch.nn.functional.one_hot(y).cumsum(0).gather(1, y[:, None])[:, 0]
    return y.where(rank <= per_class, -1)
