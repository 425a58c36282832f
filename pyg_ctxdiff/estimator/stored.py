"""Opening estimators that earlier versions pickled."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyg_ctxdiff.estimator.metrics import Metric
from pyg_ctxdiff.estimator.points import Points
from pyg_ctxdiff.estimator.space import Space

VERSION = 4


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Bring an estimator's pickled attributes up to date. It predicts what it did."""
    state = dict(state)
    version = state.pop("_format", 1)
    if version > VERSION:
        raise ValueError("this estimator was pickled by a later version of pyg_ctxdiff; upgrade it")
    for step in (_from_version_1, _from_version_2, _from_version_3)[version - 1 :]:
        state = step(state)
    return state


def _from_version_3(state: dict[str, Any]) -> dict[str, Any]:
    """That had the option `cosine` beside `metric`, and read only numbers."""
    if state.pop("cosine"):
        state["metric"] = "cosine"
    if "X_" not in state:
        return state
    if (space := state["_space"]) is not None and not space.metric.sparse:
        fill = state["X_"].mean(0).astype(state["X_"].dtype)
        state["_space"] = replace(space, metric=replace(space.metric, fill=fill))
    return state | {"_schema": None, "_weighed_by": None}


def _from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """That did not keep which rows had a label."""
    return state | {"distrust": False} | ({"_request": None} if "X_" in state else {})


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """That had one metric and one k, did not use the features, and did not keep its graph."""
    state |= {"affinity": "knn", "metric": "auto", "wide_neighbors": "auto"}
    state |= {"feature_weight": None, "align": True}
    if "X_" not in state:
        return state
    metric = Metric("cosine" if state["cosine"] else "euclidean")
    scores = state["label_distributions_"]
    seen = scores.any(1)  # New rows saw only those that a label reached.
    if state["cosine"]:  # Empty rows were at right angles to all, but would now be near to all.
        seen &= state["X_"].any(1)
    rows = np.flatnonzero(seen)
    points = Points(rows, np.full(len(scores), -1), np.empty(0, "S16"))
    space = Space(metric, metric(state["X_"][rows]), (state["n_neighbors"],))
    state |= {"_space": space, "_points": points, "_scores": scores[rows], "_graph": None}
    return state | {"_class_model": {}, "feature_weight_": 0.0}
