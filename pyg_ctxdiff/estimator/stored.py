"""The pickled form of an estimator: plain arrays. And opening those of earlier versions."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.preprocessing import normalize

from pyg_ctxdiff.estimator.links import Links
from pyg_ctxdiff.estimator.metrics import Metric
from pyg_ctxdiff.estimator.neighbors import Neighbors
from pyg_ctxdiff.estimator.numbers.blend import NumberModel
from pyg_ctxdiff.estimator.numbers.inputs import View
from pyg_ctxdiff.estimator.numbers.process import Process
from pyg_ctxdiff.estimator.numbers.trees import Trees
from pyg_ctxdiff.estimator.points import Points, as_tensor
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.tables.columns import Dummies
from pyg_ctxdiff.estimator.tables.metric import Category, TableMetric
from pyg_ctxdiff.estimator.tables.schema import Schema

VERSION = 6
# The fitted parts, under the names that a pickle knows them by.
_PARTS: dict[str, Any] = {
    "category": Category,
    "dummies": Dummies,
    "links": Links,
    "metric": Metric,
    "neighbors": Neighbors,
    "number model": NumberModel,
    "process": Process,
    "trees": Trees,
    "view": View,
    "points": Points,
    "request": Request,
    "schema": Schema,
    "space": Space,
    "table metric": TableMetric,
}


def pack(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, with each fitted part as a dictionary of its fields."""
    return {name: _pack(value) for name, value in state.items()} | {"_format": VERSION}


def unpack(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes again, from any version. The estimator predicts what it did."""
    state = {name: _unpack(value) for name, value in state.items()}
    version = state.pop("_format", 1)
    if version > VERSION:
        raise ValueError("this estimator was pickled by a later version of pyg_ctxdiff; upgrade it")
    steps = _from_version_1, _from_version_2, _from_version_3, _from_version_4, _from_version_5
    for step in steps[version - 1 :]:
        state = step(state)
    return state


def former_scores(
    model: dict[str, np.ndarray], x: Any, affinities: csr_array, votes: np.ndarray
) -> np.ndarray:
    """The scores of new rows under the arrays that versions 2 to 4 fitted to the features."""
    x, basis = x.cpu().index_select(1, as_tensor(model["columns"], "cpu")), model["basis"]
    own = (x @ x.new_tensor(basis)).numpy()
    filled = own.any(1, keepdims=True) | (not x.is_sparse)
    own = normalize((own / model["scale"] - model["mean"] @ basis) * filled)
    z = normalize(own + model["smoothing"] * (normalize(affinities, "l1") @ model["smooth"] - own))
    votes, kernel = normalize(votes, "l1"), np.exp(model["gamma"] * (z @ model["anchors"].T - 1))
    logits = z @ model["weight"] + model["offset"] + kernel @ model["coefficients"]
    out = (1 - model["trust"]) * votes
    columns = model["classes"]
    out[:, columns] += model["trust"] * softmax(
        logits + model["vote_weight"] * votes[:, columns], 1
    )
    return out


def _pack(value: Any) -> Any:
    if type(value) is list:
        return [*map(_pack, value)]
    if type(value) is torch.Tensor:
        return {"_part": "tensor", "values": value.numpy()}
    part = next((name for name, kind in _PARTS.items() if type(value) is kind), None)
    if part is None:
        return value
    names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
    return {"_part": part} | {name: _pack(getattr(value, name)) for name in names}


def _unpack(value: Any) -> Any:
    if type(value) is list:
        return [*map(_unpack, value)]
    if type(value) is not dict or "_part" not in value:
        return value
    if value["_part"] == "tensor":
        return torch.tensor(value["values"], device="cpu")
    return _PARTS[value["_part"]](**{k: _unpack(v) for k, v in value.items() if k != "_part"})


def _from_version_5(state: dict[str, Any]) -> dict[str, Any]:
    """That knew no tags, and did not keep the lists of neighbours."""
    if "X_" in state:
        state |= {"_class_models": [state.pop("_class_model")], "_links": None}
    return state | {"class_embeddings": None}


def _from_version_4(state: dict[str, Any]) -> dict[str, Any]:
    """Its scores were no probabilities."""
    return state | ({"_calibrated": False} if "X_" in state else {})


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
