"""Reading the labels and class priors that a user gives, and the classes that scores give."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff import _labels
from pyg_ctxdiff._checks import (
    MOST_UNUSED,
    check_count,
    check_integers,
    check_scores,
    check_tensor,
    count_graphs,
    require_range,
)
from pyg_ctxdiff.graph.halo import Halo, reduced

_SIGNED = torch.int8, torch.int16, torch.int32, torch.int64


class Labels(NamedTuple):
    """The labelled nodes `[L]` in rising order, and their class weights `[L, len(classes)]`.

    `classes` numbers the columns, among all `num_classes`. `weight` `[L]` is what each label
    counts for.
    """

    nodes: Tensor
    rows: Tensor
    classes: Tensor
    num_classes: int
    weight: Tensor

    def among(self, nodes: Tensor) -> "Labels":
        """Those of some nodes, which are in rising order, numbered by their place in them."""
        kept = torch.isin(self.nodes, nodes)
        places = torch.searchsorted(nodes, self.nodes[kept])
        return self._replace(nodes=places, rows=self.rows[kept], weight=self.weight[kept])

    def widen(self, values: Tensor) -> Tensor:
        """From a column for each of `classes` to one for every class."""
        if len(self.classes) == self.num_classes:
            return values
        return values.new_zeros(len(values), self.num_classes).index_copy(1, self.classes, values)

    def dense(self, num_nodes: int) -> Tensor:
        """`[N, C]`, with zeros on the unlabelled nodes."""
        rows = self.widen(self.rows)
        return rows.new_zeros(num_nodes, self.num_classes).index_copy(0, self.nodes, rows)

    def without_unused(self, halo: Halo | None) -> "Labels":
        """Keep a column for exactly those classes that have a label, on any process."""
        used = reduced(self.widen(self.rows.any(0, keepdim=True).long())[0], halo) > 0
        classes = used.nonzero()[:, 0]
        rows = self.rows.new_zeros(len(self.nodes), len(classes) + 1)  # The last takes the unused.
        rows[:, (used.cumsum(0) - 1).where(used, -1)[self.classes]] = self.rows
        return self._replace(rows=rows[:, :-1].contiguous(), classes=classes)


def as_tensor(y: Any, has_mask: bool, device: torch.device | None = None, name: str = "y") -> Any:
    """Class numbers from any column, as a tensor with -1 for no label. Anything else is left.

    With a mask, a tensor of integers marks nothing by its values.
    """
    if isinstance(y, Tensor):
        is_column = y.dim() == 1 and y.layout == torch.strided
        is_ready = y.dtype in (torch.bool, *_SIGNED) or (has_mask and not y.is_floating_point())
        if is_ready or not is_column:
            return y
        device = y.device
    elif (
        isinstance(y, list | tuple)
        or not hasattr(y, "__array__")
        or len(getattr(y, "shape", ())) > 1
    ):
        return y
    labels = _labels.read_labels(name, y, classes=())
    for label in set(labels) - {None}:
        if not (isinstance(label, int | float) and abs(label) < 2**63 and label % 1 == 0):
            raise TypeError(
                f"'{name}' must hold integers, which number the classes from 0 (got {label!r})"
            )
    numbers = [-1 if label is None else int(label) for label in labels]
    return torch.tensor(numbers, dtype=torch.long, device=device)


def read_labels(
    y: Any,
    mask: Any,
    num_classes: int | None,
    required: bool = True,
    arrays: int = 4,
    itemsize: int = 4,
    name: str = "y",
) -> Labels:
    """The call will hold so many `arrays` of scores at its peak, with numbers of this size."""
    y = as_tensor(y, mask is not None, name=name)
    check_tensor(name, y)
    if y.dim() == 2 and y.size(1) == 1 and num_classes != 1:
        y = y[:, 0]
    if y.dim() not in (1, 2):
        raise ValueError(f"'y' must have shape [N] or [N, C] (got {list(y.shape)})")
    if num_classes is not None:
        num_classes = check_count("num_classes", num_classes)

    if y.dim() == 1:
        y = check_integers(name, y.long() if y.dtype == torch.bool else y)
    known = y >= 0 if y.dim() == 1 else (y != 0).any(1)
    nodes = known.nonzero()[:, 0] if mask is None else read_mask("mask", mask, y).unique()
    if required and len(nodes) == 0 and len(y) > 0:
        raise ValueError(f"'{'y' if mask is None else 'mask'}' marks no node as labelled")
    if mask is not None and not known[nodes].all():
        node = int(nodes[~known[nodes]][0])
        hint = "; for tags, set multilabel=True" * (y.dim() == 2)
        raise ValueError(f"'mask' includes node {node}, but 'y' gives it no label{hint}")

    if y.dim() == 2:
        if num_classes not in (None, y.size(1)):
            raise ValueError(f"'y' has {y.size(1)} columns, but 'num_classes' is {num_classes}")
        check_scores(len(y), y.size(1), len(nodes), itemsize, arrays)
        labels = y.new_zeros(y.shape).index_put_((nodes,), y[nodes])
        hint = "for tags, set multilabel=True"
        require_range(labels, 0, f"'y' has a negative, NaN or infinite value in row {{}}; {hint}")
        if (several := (labels == 1).sum(1) > 1).any() and ((labels == 0) | (labels == 1)).all():
            raise ValueError(
                f"'y' has several ones in row {int(several.nonzero()[0, 0])}; {hint}. If a node is "
                "of just one of those classes, divide each row by its sum"
            )
        return Labels(
            nodes,
            y[nodes],
            torch.arange(y.size(1), device=y.device),
            y.size(1),
            torch.ones_like(nodes),
        )

    needed = int(y[nodes].max()) + 1 if len(nodes) else 0
    if num_classes is not None and needed > num_classes:
        raise ValueError(
            f"'{name}' holds the class {needed - 1}, but 'num_classes' is {num_classes}"
        )
    if num_classes is None and needed > max(len(y), MOST_UNUSED):
        raise ValueError(f"'{name}' holds the class {needed - 1}; number the classes from 0")
    count = num_classes or needed
    classes = y[nodes].unique()
    check_scores(len(y), len(classes), len(nodes), itemsize, arrays)
    check_scores(len(y), count, 0, itemsize, 1)  # Classes without a label appear only at the end.
    return Labels(nodes, y[nodes, None] == classes, classes, count, torch.ones_like(nodes))


def read_prior(prior: Any, labels: Labels, batch: Tensor, halo: Halo | None) -> Tensor:
    """Return each graph's proportions of `labels.classes`."""
    num_graphs, num_classes = max(count_graphs(batch), 1), labels.num_classes
    try:
        prior = prior if isinstance(prior, Tensor) else torch.from_numpy(np.array(prior, float))
    except (TypeError, ValueError) as error:
        raise TypeError(f"'class_prior' must hold a number per class (got {prior!r})") from error
    check_tensor("class_prior", prior)
    if prior.shape not in ((num_classes,), (num_graphs, num_classes)):
        raise ValueError(
            f"'class_prior' must have shape [{num_classes}] or [{num_graphs}, {num_classes}] "
            f"(got {list(prior.shape)})"
        )
    prior = prior.cpu().double()
    prior = require_range(prior, 0, "'class_prior' has a negative, NaN or infinite value at {}")
    prior = torch.nn.functional.normalize(prior, p=1, dim=-1, eps=1e-300).to(labels.rows.dtype)
    prior = prior.to(batch.device).expand(num_graphs, num_classes)[:, labels.classes]
    if reduced(((labels.rows > 0) & (prior == 0)[batch[labels.nodes]]).sum(), halo):
        raise ValueError("'class_prior' is 0 for a class that has a label")
    return prior


def read_mask(name: str, mask: Any, y: Tensor) -> Tensor:
    """Return the indices of the nodes that booleans or indices mark."""
    check_tensor(name, mask, y.device)
    if mask.dtype in (torch.bool, torch.uint8):  # As in torch's own indexing.
        if mask.shape != (len(y),):
            raise ValueError(f"'{name}' must have shape [{len(y)}] (got {list(mask.shape)})")
        return mask.nonzero()[:, 0]
    nodes = check_integers(name, mask)
    if nodes.dim() != 1:
        raise ValueError(f"'{name}' must be a vector (got shape {list(mask.shape)})")
    if ((nodes < 0) | (nodes >= len(y))).any():
        raise ValueError(f"'{name}' holds an index that is out of range for {len(y)} nodes")
    if len(nodes) == len(y) > 2 and nodes.max() <= 1:
        raise ValueError(f"'{name}' holds a 0 or 1 for each node, as integers; pass {name}.bool()")
    return nodes


def best_class(scores: Tensor) -> Tensor:
    """Each row's best class, or -1 for a row of zeros."""
    if scores.numel() == 0:
        return scores.new_full((len(scores),), -1, dtype=torch.long)
    best, index = scores.max(1)
    return index.masked_fill_(best == 0, -1)
