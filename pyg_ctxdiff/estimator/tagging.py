"""From the scores of no and yes for each tag `[N, 2 T]` to what the user sees of tags."""

from typing import Any

import numpy as np

from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.exceptions import CalibrationWarning, warn


def dtype_like(y: Any) -> np.dtype:
    """That of predicted tags."""
    dtype = getattr(y, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(int)


def decode(scores: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's chance; and 1, 0, or −1 where nothing known of it reaches."""
    no, yes = scores[:, ::2], scores[:, 1::2]
    if (reached := no + yes > 0).all():
        return yes.copy(), (yes > no).astype(dtype)
    return yes.copy(), np.where(reached, yes > no, -1).astype(np.promote_types(dtype, np.int8))


def never_certain(scores: np.ndarray, request: Request) -> np.ndarray:
    """Where all that is known of a tag agrees, the other answer keeps half a label's chance."""
    pairs, least = scores.reshape(len(scores), -1, 2), 0.5 / ((request.codes >= 0).sum(0) + 1.01)
    sure = (pairs == 0).sum(2, keepdims=True) == 1
    return (
        np.where(sure, abs(pairs - least[:, None]), pairs)
        .astype(scores.dtype)
        .reshape(scores.shape)
    )


def warn_of_tags_without_a_no(request: Request) -> None:
    if (lacking := ~(request.codes == 0).any(0)).any() and not request.is_guessed:
        message = f"The tags {request.classes[lacking].tolist()} are 1 wherever they are known"
        warn(f"{message}, so every row gets them; mark some rows with 0", CalibrationWarning)
