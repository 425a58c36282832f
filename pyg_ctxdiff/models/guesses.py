"""Reading another model's guesses, beside labels that may be few or none."""

from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_scores, check_tensor, require_range
from pyg_ctxdiff.models.labels import Labels, read_labels
from pyg_ctxdiff.nn.numerics import normalize_rows


def read_with_guesses(
    y: Any, mask: Any, y_soft: Any, num_classes: int | None, arrays: int, itemsize: int
) -> tuple[Tensor, Labels, Tensor]:
    """`y`, even if it was None; its labels, with a column for every class; and the guesses.

    Those are probabilities `[N, C]`, with zeros for no guess.
    """
    check_tensor("y_soft", y_soft, y.device if isinstance(y, Tensor) else None)
    if y_soft.dim() not in (1, 2):
        raise ValueError(f"'y_soft' must have shape [N, C] or [N] (got {list(y_soft.shape)})")
    y = torch.full(y_soft.shape[:1], -1, device=y_soft.device) if y is None else y
    labels = read_labels(y, mask, num_classes, False, arrays, itemsize)
    if len(y_soft) != len(y):
        raise ValueError(f"'y_soft' must have {len(y)} rows, one for each node (got {len(y_soft)})")
    if y_soft.dim() == 1 or (y_soft.size(1) == 1 and not y_soft.is_floating_point()):
        hard = read_labels(y_soft, None, num_classes, False, arrays, itemsize, name="y_soft")
        count = max(labels.num_classes, hard.num_classes)
        check_scores(len(y), count, 0, itemsize, arrays)
        guesses = hard._replace(num_classes=count).dense(len(y)).float()
    else:
        count, is_fixed = y_soft.size(1), num_classes is not None or y.shape[1:] > (1,)
        least = num_classes or max(labels.num_classes, 2)
        if count < least or (is_fixed and count != labels.num_classes):
            raise ValueError(
                f"'y_soft' must have a column for each of the {least} "
                f"classes (got shape {list(y_soft.shape)})"
            )
        check_scores(len(y), count, 0, itemsize, arrays)
        guesses = _read_probabilities(y_soft)
    if len(y) and not (len(labels.nodes) or guesses.any()):
        raise ValueError("'y' marks no node as labelled, and 'y_soft' has no guess")
    rows = labels._replace(num_classes=count).widen(labels.rows)
    classes = torch.arange(count, device=y.device)
    return y, labels._replace(rows=rows, classes=classes, num_classes=count), guesses


def _read_probabilities(y_soft: Tensor) -> Tensor:
    values = y_soft.to(torch.promote_types(y_soft.dtype, torch.float32))
    values = values.masked_fill(values.isnan().all(1, keepdim=True), 0)
    message = (
        "'y_soft' has a negative, NaN or infinite value in row {}; it takes probabilities, so "
        "apply softmax to logits"
    )
    largest = require_range(values, 0, message).amax(1, keepdim=True)
    return normalize_rows(values / largest.where(largest > 0, 1))
