"""From a labelled graph to what the read-out sees of it, in a compact form."""

import io
import pickle
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.models.label_propagation import method
from pyg_ctxdiff.models.label_propagation.evidence import NAMES
from pyg_ctxdiff.models.label_propagation.features import SMOOTH_RANK, Features, Views
from pyg_ctxdiff.models.label_propagation.prepared import Prepared
from pyg_ctxdiff.models.label_propagation.readout.facts import Facts
from pyg_ctxdiff.models.label_propagation.readout.new_rows import score_new
from pyg_ctxdiff.models.label_propagation.sources import OF_FEATURES
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.nn.numerics import normalize_rows


class New(NamedTuple):
    """Rows outside the graph: their features or None, sparse affinities to it, and classes."""

    x: torch.Tensor
    affinities: object
    y: np.ndarray


class Example(NamedTuple):
    """Two pickles, of which the first serves all draws of labels on one graph."""

    kind: str
    cost: int
    ground: bytes
    rest: bytes

    def open(self):
        """The task, its evidence and facts, the true classes, and the same of the new rows."""
        edges, share, spaces = pickle.loads(self.ground)
        labels, counts, prior, present, evidence, facts, truth, new = pickle.loads(self.rest)
        features = spaces and Features(None, None, None, spaces, None, None, None)
        one = Groups(torch.zeros_like(evidence.others), 1)
        graph = prepare(edges, len(one.index))
        prepared = Prepared(slice(None), slice(None), graph, share, None, one, features)
        evidence = evidence._replace(scores=_by_name(*evidence.scores))
        new = new and (*new[:3], _by_name(*new[3]), new[4])
        return Task(prepared, labels, counts, prior, present), evidence, facts, truth, new


def pack_ground(prepared):
    return _pack(
        (prepared.graph.edge_index, prepared.share, prepared.features and prepared.features.spaces)
    )


@contextmanager
def without(name):
    """The read-out sees nothing of this source. The flow still helps to pick the candidates."""
    collect, kept = method.collect, {key: OF_FEATURES[key] for key in OF_FEATURES if key != name}

    def fewer(*arguments):
        evidence, *rest = collect(*arguments)
        for key in NAMES.get(name, ()):
            evidence.scores.pop(key, None)
        return evidence, *rest

    with (
        mock.patch.dict(OF_FEATURES, kept, clear=True),
        mock.patch.object(method, "collect", fewer),
    ):
        yield


def make(kind, ground, inputs, prepared, truth, new, rng):
    """`truth` has the nodes and classes of the unlabelled rows `[2, n]`, and of the labelled ones.

    At times a source is left out, so that the read-out copes without it, as in an ablation.
    """
    model = ContextLabelPropagation(None if rng.random() < 0.03 else "smooth")
    task = Task.of(prepared, inputs.labels, inputs.prior, inputs.guesses)
    flowed = model._flow(inputs, None, None)
    left_out = rng.choice(["flow", "walks", *OF_FEATURES]) if rng.random() < 0.08 else None
    with without(left_out):
        evidence, _, sources = method.collect(task, [flowed])
    facts = Facts.of(task, evidence)
    if new is not None:
        new = _score_new(new, prepared.features, sources, task.counts.size(1))
    cost = evidence.classes.numel() + prepared.graph.num_edges // 20
    evidence = evidence._replace(scores=_stacked(evidence.scores))
    truth = [torch.as_tensor(np.array(part)) for part in truth]
    rest = task.labels, task.counts, task.prior, task.present, evidence, facts, truth, new
    return Example(kind, cost, ground, _pack(rest))


def _score_new(new, features, sources, num_classes):
    mean = normalize_rows(torch.tensor(new.affinities.toarray(), dtype=torch.float32))
    views, scores = None, {}
    if features is not None:
        views, _ = features.lens(new.x, lambda own: own.lerp(mean @ features.mixed, 0.5))
        scores = score_new(sources, views, num_classes)
        length = views.plain.norm(dim=1, keepdim=True)  # All that the read-out needs of that view.
        views = Views(length, views.even[:, :SMOOTH_RANK], views.smooth, length, length)
    ends = mean.nonzero().T
    return ends, mean[ends[0], ends[1]], views, _stacked(scores), torch.as_tensor(new.y)


def _stacked(scores):
    return list(scores), torch.stack(list(scores.values())) if scores else ()


def _by_name(names, values):
    return dict(zip(names, values, strict=True))


class _Packer(pickle.Pickler):
    """Large tensors go into 16 bits, but for the square ones, which are sums."""

    def reducer_override(self, value):
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if value.is_floating_point() and not value.isfinite().all():
            raise FloatingPointError("the evidence is not finite")
        small = {torch.float32: torch.float16, torch.int64: torch.int16}.get(value.dtype)
        exact = small is None or value.numel() < 2000 or value.shape[1:] == value.shape[:1]
        return _unpack, ((value if exact else value.to(small)).numpy(), value.dtype)


def _unpack(array, dtype):
    return torch.from_numpy(array).to(dtype)


def _pack(value):
    _Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()
