"""The read-out. It treats every class alike, and every axis, so it serves any number of either."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch.nn.functional import one_hot

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.models.scribbles.palette import NUM_COLORS
from pyg_ctxdiff.models.scribbles.readout.details import NUM_DETAILS
from pyg_ctxdiff.models.scribbles.readout.facts import MARKS, NUM_FACTS
from pyg_ctxdiff.models.scribbles.readout.view import View
from pyg_ctxdiff.models.weights import with_weights
from pyg_ctxdiff.nn.messages import Flux

WEIGHTS = files(__package__) / "weights.npz"
WIDTH = 24
# Each block's reach, and the features whose contrast weakens its edges. A `Census` opens a round.
_ROUNDS = (
    ((1, "plain"), (2, None), (4, "color")),
    ((8, None), (16, "color"), (2, "plain"), (4, None)),
    ((8, "plain"), (1, None), (1, "color")),
)


class Block(Flux):
    """h ← h + MLP(h, Σ_j w_ij (h_i − h_j)), for hidden values `[N, K, WIDTH]`."""

    def __init__(self, fuse: bool) -> None:
        super().__init__(fuse)
        self.own, self.others = Linear(WIDTH, WIDTH), Linear(WIDTH, WIDTH, bias=False)
        self.out = Linear(WIDTH, WIDTH, bias=False)

    def forward(self, h: Tensor, graph: Graph, weight: Tensor) -> Tensor:
        flux = self.propagate(graph, f=h.flatten(1), weight=weight).view(-1, WIDTH)
        hidden = self.own(rows := h.view(-1, WIDTH)).addmm_(flux, self.others.weight.T).relu_()
        return rows.addmm(hidden, self.out.weight.T).view_as(h)


class Census(Module):
    """It tells each pixel the mean hidden values of its colour, and of six groups of pixels.

    Those are all pixels, the class's marks, the other marks, and three that the network picks.
    So it learns whether a cue agrees with the marks, and what the cue would claim.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pick, self.of_color = Linear(WIDTH, 3), Linear(WIDTH, WIDTH, bias=False)
        self.first, self.second = Linear(6 * WIDTH + 6, 2 * WIDTH), Linear(2 * WIDTH, 2 * WIDTH)

    def forward(self, h: Tensor, marks: Tensor, kept: Tensor, members: Tensor) -> Tensor:
        """`marks` are `[N, K, 2]`, and `members` `[colours, N]` say which pixel has which."""
        groups = torch.cat([torch.ones_like(h[..., :1]), marks, (2 * self.pick(h)).sigmoid()], 2)
        groups = groups * kept[:, None, None]
        sizes = groups.sum(0) + 1e-3
        means = groups.permute(1, 2, 0) @ h.transpose(0, 1) / sizes[..., None]
        summary = torch.cat([means.flatten(1), (sizes / sizes[:, :1] + 1e-4).log() / 3], 1)
        shift, gain = self.second(self.first(summary).relu()).chunk(2, dim=1)
        by_color = (members @ h.flatten(1) / (members.sum(1, keepdim=True) + 1)).view(-1, WIDTH)
        told = members.T @ self.of_color(by_color).view(len(members), -1)
        return torch.addcmul(told.view_as(h).add_(shift), h, 2 * gain.sigmoid())


class ReadOut(Module):
    """A call decides on the smallest copy, and `refine` on each larger one."""

    def __init__(self, fuse: bool = True) -> None:
        super().__init__()
        self.start, self.finish = Linear(NUM_FACTS, WIDTH), Linear(WIDTH, 1, bias=False)
        self.censuses = ModuleList(Census() for _ in _ROUNDS)
        self.rounds = ModuleList(ModuleList(Block(fuse) for _ in hops) for hops in _ROUNDS)
        self.context, self.details = Linear(WIDTH, WIDTH, bias=False), Linear(NUM_DETAILS, WIDTH)
        self.hidden, self.change = Linear(WIDTH, WIDTH), Linear(WIDTH, 1, bias=False)

    def forward(self, view: View, facts: Tensor) -> tuple[Tensor, Tensor]:
        """The logits `[N, K]`, and the context `[N, K, WIDTH]` for `refine`."""
        h, marks = self.start(facts), facts[..., MARKS]
        members = one_hot(view.shade, NUM_COLORS).T * view.kept
        for census, blocks, hops in zip(self.censuses, self.rounds, _ROUNDS, strict=True):
            h = census(h, marks, view.kept, members)
            for block, (reach, gate) in zip(blocks.children(), hops, strict=True):
                hop = view.hops[reach]
                weight = 1 / (1 + hop.sqdist[gate] / reach) if gate else torch.ones_like(hop.length)
                h = block(h, hop.graph, weight / (2 * view.num_axes))
        return 2 * self.finish(h)[..., 0], self.context(h)

    def refine(self, details: Tensor, context: Tensor) -> Tensor:
        """One class's logits at some pixels. The first detail has those of the smaller level."""
        hidden = self.hidden(self.details(details).add_(context).relu_()).relu_()
        return 1.5 * details[:, 0] + 2 * self.change(hidden)[:, 0]


@cache
def trained(device: torch.device, dtype: torch.dtype, fuse: bool) -> ReadOut:
    """The read-out with the package's weights."""
    return with_weights(lambda: ReadOut(fuse), WEIGHTS, device, dtype)
