from __future__ import annotations

from typing import NamedTuple

import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Dropout, LayerNorm, Linear, ModuleList, ReLU, Sequential
from torch_geometric.data import Data
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._checks import (
    check_choice,
    check_count,
    check_data,
    check_positive,
    count_graphs,
    read_batches,
)
from pyg_ctxdiff._features import check_dtype, check_features, widen
from pyg_ctxdiff._waits import one_wait, send
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph import Graph, complete_graph, knn_interpolate
from pyg_ctxdiff.graph.adjacency import prepare_for
from pyg_ctxdiff.graph.within import MAX_EDGES, search
from pyg_ctxdiff.models.point_cloud.blocks import OffsetTMD, in_unit_ball, pool
from pyg_ctxdiff.models.point_cloud.embedding import NeighborEmbedding
from pyg_ctxdiff.nn import OffsetAttention
from pyg_ctxdiff.nn.defaults import Default, VersionedDefaults
from pyg_ctxdiff.nn.dense import dense_block
from pyg_ctxdiff.nn.explain import ignore_edge_masks
from pyg_ctxdiff.nn.offset_attention import NORMALIZATIONS

_NUM_LAYERS = 4
_AUTO, _RADIUS = Default("auto"), 0.5


class _Preset(NamedTuple):
    widths: tuple[int, int, int, int, int]  # Points, two stages, joined layers, head.
    ratios: tuple[float, float]
    k: int


# Checkpoints depend on these, so they must not change.
_PRESETS = {
    "full": _Preset((64, 128, 256, 1024, 512), (0.5, 0.5), 32),
    "small": _Preset((32, 64, 96, 256, 256), (0.25, 0.5), 16),
}


class _Embedded(NamedTuple):
    """The points with their first features, and the centres that the mixing layers work on."""

    pos: Tensor
    batch: Tensor
    first: Tensor
    centres: Tensor
    x: Tensor
    graph: Graph
    num_clouds: int


class PointCloudTransformer(VersionedDefaults):
    """Classify point clouds, or each of their points, after Guo et al., *PCT: Point cloud
    transformer* (2021), with attention on a radius graph in place of all pairs.

    Two stages of farthest-point sampling and neighbour pooling thin each cloud, and four
    `OffsetAttention` layers mix the centres that are left. Clouds may differ in size. In eval mode
    the result depends neither on the points' order, exact ties aside, nor on the rest of the batch.

    The layers cost O(N C² + E C) time and O(N C + E) memory. At a fixed radius, E grows with the
    square of a cloud's size, so shrink the radius for dense clouds. The sampling's time is
    quadratic too, with a small constant.

    Paper: https://doi.org/10.1007/s41095-021-0229-5.

    Args:
        out_channels: The number of classes.
        in_channels: The number of features `x` that each point has beside its position.
        preset: `"full"` has PCT's widths; `"small"` trains on a laptop.
        head: `"cloud"` for a row of logits per cloud, or `"point"` for one per point.
        mixer: `"attention"`, or `"tmd"` for a `TMDLayer` in its place.
        radius: The reach of the mixing layers: `"auto"` for half of each cloud's radius, or `None`
            for all pairs. Both first put each cloud in the unit ball, so its size and place do not
            matter. With a number, in the units of `pos`, the points are taken as they are.
        normalization: `"softmax"` or `"pct"`, as in `OffsetAttention`.
        max_edges: Refuse a call with more edges between the centres than this.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `pos` `[N, 3]`, `batch` `[N]`, `x` `[N, in_channels]`; or a `Data` or `Batch`
        - **output:** `[clouds, out_channels]`, or `[N, out_channels]` with `head="point"`

    Example:
        >>> model = PointCloudTransformer(10, preset="small")
        >>> model(torch.rand(300, 3), (torch.arange(300) >= 100).long()).shape
        torch.Size([2, 10])
    """

    def __init__(
        self,
        out_channels: int,
        *,
        in_channels: int = 0,
        preset: str = "full",
        head: str = "cloud",
        mixer: str = "attention",
        radius: float | str | None = _AUTO,
        normalization: str = "softmax",
        max_edges: int = MAX_EDGES,
        fuse: bool = True,
    ) -> None:
        super().__init__()
        widths, ratios, k = _PRESETS[check_choice("preset", preset, _PRESETS)]
        first, _, channels, joined, hidden = widths
        self.in_channels = check_count("in_channels", in_channels, minimum=0)
        self.head = check_choice("head", head, ("cloud", "point"))
        self.mixer = check_choice("mixer", mixer, ("attention", "tmd"))
        if isinstance(radius, str) and radius != _AUTO:
            raise ValueError(f"'radius' must be a number, 'auto' or None (got {radius!r})")
        self.relative, self._has_open_options = (
            radius in (_AUTO, None),
            radius is _AUTO or radius is None,
        )
        radius = _RADIUS if radius == _AUTO else radius
        self.radius = None if radius is None else check_positive("radius", radius)
        self.max_edges = check_count("max_edges", max_edges, minimum=0)
        check_choice("normalization", normalization, NORMALIZATIONS)
        warn_unused("with mixer='tmd'", normalization=mixer == "tmd" and normalization != "softmax")

        self.embed = Sequential(dense_block(3 + in_channels, first), dense_block(first, first))
        self.stages = ModuleList(
            NeighborEmbedding(widths[s], widths[s + 1], ratios[s], k, fuse) for s in range(2)
        )
        self.layers = ModuleList(
            OffsetTMD(channels, fuse=fuse)
            if mixer == "tmd"
            else OffsetAttention(channels, normalization=normalization, fuse=fuse)
            for _ in range(_NUM_LAYERS)
        )
        ignore_edge_masks(self.stages, self.layers)
        self.join = dense_block((_NUM_LAYERS + 1) * channels, joined)
        self.classify = Sequential(
            Linear(joined if head == "cloud" else 2 * joined + first, hidden),
            LayerNorm(hidden),  # Batch statistics would fail on a single cloud.
            ReLU(),
            Dropout(0.5),
            Linear(hidden, check_count("out_channels", out_channels)),
        )

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)

    def forward(
        self, pos: Tensor | Data, batch: Tensor | None = None, *, x: Tensor | None = None
    ) -> Tensor:
        num_clouds = getattr(pos, "num_graphs", None)
        pos, batch, first, centres, x, graph, count = self._embed(pos, batch, x)
        features, extra = [x], [batch[centres]] if self.mixer == "tmd" else []
        with one_wait():
            for layer in self.layers:
                features.append(layer(features[-1], graph, *extra))
        x = self.join(torch.cat(features, dim=1))
        clouds = pool(x, batch[centres], num_clouds or count)
        if self.head == "cloud":
            return self.classify(clouds)
        local = knn_interpolate(x, pos[centres], pos, batch[centres], batch)
        return self.classify(torch.cat([first, local, clouds[batch]], dim=1))

    @torch.no_grad()
    def annotate(self, data: Data) -> Data:
        """Return the graph that the attention ran on, for plots or `inspection.to_networkx`.

        It has the centres' `pos`, `batch` and indices `n_id`, their `edge_index`, and each layer's
        weights as `attention` `[E, 4]`. Call it in eval mode.
        """
        check_data(data)
        if self.mixer != "attention":
            raise ValueError(f"a model with mixer={self.mixer!r} has no attention weights")
        _, batch, _, centres, x, graph, _ = self._embed(data, None, None)
        weights = []
        for layer in self.layers:
            x, (_, alpha) = layer(x, graph, return_attention_weights=True)
            weights.append(alpha)
        out = Data(
            edge_index=graph.edge_index, pos=data.pos[centres], attention=torch.stack(weights, 1)
        )
        return out.update({"batch": batch[centres], "n_id": centres})

    @torch.compiler.disable
    def _embed(self, pos: Tensor | Data, batch: Tensor | None, x: Tensor | None) -> _Embedded:
        if isinstance(pos, Data):
            batch = pos.batch if batch is None else batch
            pos, x = pos.pos, pos.x if x is None and self.in_channels else x
        with one_wait():
            pos = check_features("pos", pos, 3)
            if self.in_channels or x is not None:
                x = check_features("x", x, self.in_channels, pos.device)
            (clouds,) = read_batches(pos.device, batch=(batch, len(pos)))
        check_dtype("pos", pos, self.embed)
        batch, num_clouds = send(clouds, pos.device), count_graphs(clouds)
        pos = inputs = in_unit_ball(pos, batch, num_clouds) if self.relative and len(pos) else pos
        if x is not None:
            if len(x) != len(pos):
                raise ValueError(f"'x' must have {len(pos)} rows, as 'pos' has (got {len(x)})")
            check_dtype("x", x, self.embed)
            inputs = torch.cat([pos, x], dim=1)

        first = x = self.embed(inputs)
        centres = torch.arange(len(pos), device=pos.device)
        for stage in self.stages:
            x, kept, clouds = stage(x, pos[centres], clouds)
            centres = centres[kept]
        graph = self._graph(widen(pos.detach()[centres]), clouds)
        return _Embedded(pos, batch, first, centres, x, graph, num_clouds)

    def _graph(self, pos: Tensor, batch: ndarray) -> Graph:
        try:
            if self.radius is None:
                edges = complete_graph(send(batch, pos.device), loop=True, max_edges=self.max_edges)
            else:
                edges = search(pos, None, self.radius, batch, batch, True, None, self.max_edges)
        except ValueError as error:
            raise ValueError(
                f"'radius' = {self.radius} gives more than {self.max_edges:,} edges; lower it, "
                "pass fewer points at once, or raise 'max_edges'"
            ) from error
        return prepare_for(pos, edges)

    def _apply_defaults(self) -> None:
        if self._has_open_options:
            self.relative = self._defaults > 1
