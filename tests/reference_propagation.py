"""The label propagation guide's equations on a connected graph, with dense algebra."""

import torch

from tests import reference


def balance(g, counts):
    odds, v = (
        torch.exp((12 * (g - g.amax(1, keepdim=True))).clamp(min=-30)),
        torch.ones_like(counts),
    )
    for _ in range(6):
        v = (counts / (odds / (odds @ v)[:, None]).sum(0)) ** 0.5
    return g + (v.log() - v.log().mean()) / 12


def hops(w, labelled):
    reached, distance = labelled.clone(), torch.zeros(len(w), dtype=w.dtype)
    while not reached.all():
        distance += ~reached
        reached |= w @ reached.to(w.dtype) > 0
    return distance


def poisson(labels, edge_index, weight, diffusivity=reference.smooth):
    def matrix(values):
        return reference.dense(edge_index, values, len(labels))

    w, labelled, counts = matrix(weight), labels.any(1), labels.sum(0)
    tau = 0.045 / (1 + (hops(w, labelled) ** 4).mean()).sqrt()
    q = matrix(diffusivity(0 * labels, edge_index, 1.25))
    gain = (w.sum(1) / (w * (q + 0.01)).sum(1)) ** 0.75
    w = gain[:, None] * w * gain
    context = w * (q + 0.01)
    b = labels * context.sum(1, keepdim=True).sqrt()
    b = b / b.sum(0) - (b / b.sum(0)).mean(1, keepdim=True)
    for update in range(4):
        wq = w * (q + 0.01)
        f = torch.linalg.solve((1 + tau) * wq.sum(1).diag() - wq, b)
        size = f.norm(dim=1)
        g = balance(f / (size + 1e-3 * size.mean()).log().mean().exp(), counts)
        g = g / (g.square().sum(1, keepdim=True) + 0.7).sqrt()
        if update == 0:
            contrast = ((context * reference.sqdist(g)).sum() / context.sum()).sqrt()
        q = matrix(diffusivity(g / contrast, edge_index, 1.25))
    votes = torch.softmax(50 * balance(g, counts), dim=1)
    for _ in range(12):
        votes = torch.where(labelled[:, None], 4 * labels, votes)
        votes = 0.25 * votes + 0.75 * context @ votes / context.sum(1, keepdim=True)
    return torch.where(labelled[:, None], labels, votes / votes.sum(1, keepdim=True))


def paper(labels, edge_index, weight, diffusivity, num_steps):
    f = reference.diffusion(labels, edge_index, weight, diffusivity, num_steps)
    return torch.where(
        labels.any(1, keepdim=True), labels, torch.nn.functional.normalize(f, 1, eps=1e-300)
    )
