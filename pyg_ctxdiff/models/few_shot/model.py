from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch.nn.functional import layer_norm
from torch_geometric.data import Data
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._checks import (
    check_batch,
    check_count,
    check_data,
    check_finite,
    check_share,
    check_tensor,
)
from pyg_ctxdiff._devices import widest
from pyg_ctxdiff._features import check_dtype, check_features, widen
from pyg_ctxdiff.models.few_shot.block import Block
from pyg_ctxdiff.models.few_shot.layout import Layout, first_edge_labels, lay_out
from pyg_ctxdiff.models.few_shot.propagation import join_propagation
from pyg_ctxdiff.models.few_shot.readout import class_loss, class_scores, edge_loss
from pyg_ctxdiff.models.labels import best_class, read_labels, read_mask
from pyg_ctxdiff.nn.explain import ignore_edge_masks
from pyg_ctxdiff.nn.numerics import normalize_rows


class _Run(NamedTuple):
    x: Tensor
    y: Tensor
    layout: Layout
    edge_labels: list[Tensor]  # The start, then each layer's.
    batch: Tensor
    views: list[Tensor]  # The features to propagate on, if any.


class FewShotEGNN(Module):
    """Classify an episode's queries from a few labelled supports, with the edge-labeling GNN of
    Kim et al. (CVPR 2019). It is not the equivariant network that is also called EGNN.

    All samples of an episode are joined. Each layer updates the nodes by `EdgeNormalizedConv` and
    the edges' same-or-different labels by `EdgeLabelUpdate`. A query's score for a class is the
    mean label of its edges from that class's supports.

    Episodes may differ in way, shot, query counts and order, and from those of the training.
    Labels outside `mask` reach only the loss. An episode of n samples costs O(n² C) time and
    memory; inductively, with s supports, O(n s² C).

    Paper: https://arxiv.org/abs/1905.01436. The initial weights, the loss and `propagate` are ours.

    Args:
        in_channels: The number of features of `x`, or of what `encoder` makes of it.
        encoder: A module from samples `[N, *]` to `[N, in_channels]`.
        hidden_channels: The width C of the layers.
        num_layers: The number of layers.
        tmd: Follow each node update with a `TMDLayer`.
        transductive: Let an episode's queries inform each other. Otherwise each is alone with the
            supports, provided that `encoder` uses no batch statistics, as in eval mode. The
            attribute of this name can be changed later.
        propagate: Join the layers' scores to those of `ContextLabelPropagation` on the features.
            That is more accurate with many queries or little training. It has no parameters and
            leaves the loss alone, so the attribute of this name can be set on a trained model.
        max_edges: Refuse a call with more pairs than this. Each takes about 1 kB in training.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Example:
        >>> x, y = torch.randn(5, 8), torch.tensor([0, 1, -1, -1, -1])
        >>> FewShotEGNN(8)(x, y).shape
        torch.Size([5, 2])
    """

    propagate = False

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: Module | None = None,
        hidden_channels: int = 64,
        num_layers: int = 3,
        tmd: bool = False,
        transductive: bool = True,
        propagate: bool = False,
        max_edges: int = 4_000_000,
        fuse: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels)
        self.transductive, self.propagate = transductive, propagate
        self.max_edges = check_count("max_edges", max_edges, minimum=0)
        width = check_count("hidden_channels", hidden_channels)
        self.encoder = encoder
        self.project = Linear(in_channels, width)
        depth = check_count("num_layers", num_layers)
        self.layers = ModuleList(Block(width, n == 0, tmd, fuse) for n in range(depth))
        ignore_edge_masks(self.layers)

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Tensor | Data,
        y: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        query_mask: Tensor | None = None,
        num_classes: int | None = None,
    ) -> Tensor:
        """Return class probabilities `[N, C]`.

        Args:
            x: Samples `[N, *]`. Or a `Data` or `Batch`, whose `x`, `y`, `train_mask`, `batch` and
                `test_mask` stand in for the arguments that are not given.
            y: Classes `[N]`, or non-negative class weights `[N, C]`.
            mask: The labelled supports, as booleans or indices. Without it, a negative class or a
                row of zeros marks an unlabelled sample.
            batch: Each sample's episode `[N]`.
            query_mask: The queries; by default all unlabelled samples. The others are unlabelled
                supports, which every query sees and the loss does not.
            num_classes: The number of classes C. By default, the largest label plus one.

        Returns:
            Rows that sum to 1, or zeros in an episode without a label. Labelled supports keep
            their labels, and a class scores 0 in an episode that has no support of it.
        """
        return _scores(self._run(x, y, mask, batch, query_mask, num_classes))

    def embed(self, x: Tensor) -> Tensor:
        """Return the features `[N, hidden_channels]` that the layers start from.

        Each row has mean 0 and variance 1. A metric loss on them trains the encoder faster than
        the edge loss does.
        """
        return self._project(self._encode(x))

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each sample's class `[N]`, or -1 if its episode has no label. See `forward`."""
        return best_class(self(*args, **kwargs))

    def loss(self, *args: Any, edge_share: float = 0.05, **kwargs: Any) -> Tensor:
        """Return the training loss. Called like `forward`, but `y` must hold the queries' classes.

        `edge_share` of it is the paper's edge loss: the binary cross-entropy of the edges that
        touch a query, like and unlike pairs averaged separately, the last layer weighted 1 and
        each earlier one ½. The rest is the cross-entropy of the queries' class probabilities,
        which teaches the layers better to let queries help each other. A query of a class
        without a support counts only in the edge loss.
        """
        edge_share = check_share("edge_share", edge_share, or_zero=True)
        run = self._run(*args, **kwargs)
        layout, n = run.layout, len(run.y)
        truth = _truth(run.y, layout)
        on_edges = edge_loss(layout, run.edge_labels[1:], truth[layout.sample])
        on_classes = class_loss(class_scores(layout, run.edge_labels[-1])[:n], truth, layout.query)
        return edge_share * on_edges + (1 - edge_share) * on_classes

    @torch.no_grad()
    def annotate(self, data: Data, **options: Any) -> Data:
        """Return the graph that the model ran on, for plots or `inspection.to_networkx`.

        Its `edge_label` `[E, num_layers + 1]` is how surely each edge joins one class, at the start
        and after each layer. Its nodes have `scores`, `pred`, `y`, `train_mask`, `test_mask`, and
        `node_sample`, which is that of `data`, or else their row in it: inductively, copies of the
        supports follow the samples. `options` are those of `forward`. Call it in eval mode.
        """
        check_data(data)
        run = self._run(data, **options)
        layout, scores = run.layout, _scores(run)[run.layout.sample]
        return Data(
            edge_index=layout.graph.edge_index,
            edge_label=torch.stack([e[:, 0] for e in run.edge_labels], dim=1),
            y=run.y[layout.sample],
            scores=scores,
            pred=best_class(scores),
            train_mask=layout.labels.any(1),
            test_mask=layout.query,
            node_sample=data.node_sample[layout.sample] if "node_sample" in data else layout.sample,
            num_nodes=len(scores),
        )

    def _encode(self, x: Tensor) -> Tensor:
        check_tensor("x", x)
        features = x if self.encoder is None else self.encoder(check_finite("x", x))
        name = "x" if self.encoder is None else "encoder(x)"
        features = check_features(name, features, self.in_channels)
        check_dtype(name, features, self.project)
        return features

    def _project(self, features: Tensor) -> Tensor:
        features = widen(self.project(features))
        return layer_norm(features, features.shape[1:])

    def _run(
        self,
        x: Tensor | Data,
        y: Tensor | None = None,
        mask: Tensor | None = None,
        batch: Tensor | None = None,
        query_mask: Tensor | None = None,
        num_classes: int | None = None,
    ) -> _Run:
        if self.propagate and not self.transductive:
            raise ValueError("'propagate' lets queries inform each other; it needs 'transductive'")
        x, y, batch, layout = self._read(x, y, mask, batch, query_mask, num_classes)
        views = [features := self._encode(x), self._project(features)] if self.propagate else []
        nodes = (views[1] if views else self.embed(x)).index_select(0, layout.sample)
        layout = layout._replace(labels=layout.labels.to(nodes.dtype))
        edge_labels = [first_edge_labels(layout)]
        for layer in self.layers:
            nodes, edge_attr = layer(nodes, layout.graph, edge_labels[-1], layout.batch)
            edge_labels.append(edge_attr)
        return _Run(x, y, layout, edge_labels, batch, views)

    @torch.compiler.disable
    def _read(
        self, x: Any, y: Any, mask: Any, batch: Any, query_mask: Any, num_classes: int | None
    ) -> tuple[Tensor, Tensor, Tensor, Layout]:
        candidates = None
        if isinstance(x, Data):
            data, x = x, x.x
            candidates = data.get("test_mask")
            y = data.y if y is None else y
            mask = data.get("train_mask") if mask is None else mask
            batch = data.batch if batch is None else batch
        check_tensor("x", x)
        check_tensor("y", y, x.device)
        if y.shape[:1] != x.shape[:1]:
            raise ValueError(f"'y' must have a row for each of 'x' (got shape {list(y.shape)})")
        labels = normalize_rows(widest(read_labels(y, mask, num_classes).dense(len(y)).detach()))
        query = ~labels.any(1)
        if query_mask is not None:
            asked = read_mask("query_mask", query_mask, y)
            if not query[asked].all():
                raise ValueError("'query_mask' includes a labelled support")
            query = torch.zeros_like(query).index_fill_(0, asked, True)
        elif candidates is not None:
            query &= torch.zeros_like(query).index_fill_(
                0, read_mask("test_mask", candidates, y), 1
            )
        batch = check_batch("batch", batch, len(x), x.device)
        return x, y, batch, lay_out(labels, query, batch, self.transductive, self.max_edges)


def _truth(y: Tensor, layout: Layout) -> Tensor:
    """The classes of the queries and the labelled supports, as rows that sum to 1."""
    query = layout.query[: len(y)]
    if not query.any():
        raise ValueError("the loss needs queries: pass 'mask', to say which samples are supports")
    try:
        truth = read_labels(y, query | layout.labels[: len(y)].any(1), None).dense(len(y))
    except ValueError as error:
        raise ValueError("for the loss, 'y' must hold the class of each query") from error
    return normalize_rows(truth.to(layout.labels.dtype))


def _scores(run: _Run) -> Tensor:
    scores = class_scores(run.layout, run.edge_labels[-1])[: len(run.x)]
    if run.views:
        scores = join_propagation(scores, run.layout.labels, run.views, run.batch)
    return scores.to(run.x.dtype) if run.x.is_floating_point() else scores
