"""The method, from top to bottom: evidence from each source, and the read-out that weighs it."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.balance import meet_sizes_
from pyg_ctxdiff.models.label_propagation.class_model import flatten
from pyg_ctxdiff.models.label_propagation.evidence import (
    Evidence,
    fit_sources,
    gather,
    possible_classes,
    within_range,
)
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.prepared import Prepared
from pyg_ctxdiff.models.label_propagation.readout.facts import Facts
from pyg_ctxdiff.models.label_propagation.readout.layers import widen
from pyg_ctxdiff.models.label_propagation.readout.network import ReadOut
from pyg_ctxdiff.models.label_propagation.run import Flowed
from pyg_ctxdiff.models.label_propagation.sources.base import Sample, Source
from pyg_ctxdiff.models.label_propagation.sources.guesses import Guesses
from pyg_ctxdiff.models.label_propagation.sources.walks import walks
from pyg_ctxdiff.models.label_propagation.task import Task


class Beliefs(NamedTuple):
    """Probabilities of the classes that have a label, or of all if there are guesses.

    Attributes:
        scores: `[N, C]`, with the given labels on their nodes, and zeros for no class.
        posterior: Those of the labelled nodes' true classes `[L, C]`.
        feature_weight: How much the features could count in each graph `[G]`.
        for_new_rows: On a lone graph, the state of a `ClassModel`.
    """

    scores: Tensor
    posterior: Tensor
    feature_weight: Tensor
    for_new_rows: dict[str, Tensor] | None


def collect(task: Task, flowed: list[Flowed]) -> tuple[Evidence, Tensor, dict[str, Source]]:
    """The evidence, each node's possible classes `[N, C]`, and the fitted sources of the features.

    Args:
        flowed: The context-guided flow. It is taken out of the list, which frees its memory early.
    """
    flow = flowed.pop()
    guesses = None if task.guesses is None else Guesses.of(task, task.guesses)
    reached = flow.votes.any(1)
    guessed = torch.zeros_like(reached) if guesses is None else guesses.spread.any(1)
    possible = possible_classes(task, flow.votes, guessed)
    # A sharded graph may have all its labels on other processes, but it has no guesses.
    can_fit = task.prepared.features is not None and (guesses is None or len(task.labels.nodes))
    sample = Sample.of(task, flow.directions) if can_fit else None
    sources = {} if sample is None else fit_sources(sample)
    evidence = gather(task, flow, possible, sample, sources, guesses)
    inside = within_range(task, evidence, reached | guessed)
    evidence, possible = evidence.only(inside), possible.logical_and_(inside[:, None])
    if guesses is not None:
        evidence.scores.update(guesses.describe(task, evidence.classes))
    del flow, sample, guesses
    evidence.scores.update(walks(task, evidence.classes, evidence.possible))
    return evidence, possible, sources


def label(task: Task, flowed: list[Flowed], network: ReadOut) -> Beliefs:
    """Label prepared graphs, after the flow has run on them."""
    prepared, labels, features = task.prepared, task.labels, task.prepared.features

    # Evidence: every source scores the classes, and each node keeps its likeliest few.
    evidence, possible, sources = collect(task, flowed)

    # The read-out: a trained network weighs the evidence, and gives probabilities.
    reading = network(task, evidence, Facts.of(task, evidence))
    scores = widen(reading.log_p, evidence, possible)

    # What the user knows has the last word: the labels, and the sizes of the classes.
    posterior, factor = scores[labels.nodes], torch.ones_like(task.counts)
    scores[labels.nodes] = labels.rows
    if task.prior is not None:
        factor = meet_sizes_(scores, task.sizes, prepared.graphs)
        scores[labels.nodes] = labels.rows

    weight = torch.full_like(factor[:, 0], features is not None)
    shape = [len(scores), labels.num_classes, 0 if features is None else features.width]
    state: dict[str, Any] = {"shape": torch.tensor(shape, device="cpu"), "classes": labels.classes}
    state |= {"factor": factor[0], "feature_weight": weight[0].clone(), "context": reading.context}
    state |= {"network": copy.deepcopy(network.new_rows.state_dict()), **sources}
    if features is not None:
        state |= {"lens": features.lens, "smoothed": features.mixed}
        state |= dict(zip(("even", "mixed"), reading.discriminants, strict=True))
    return Beliefs(scores, posterior, weight, dict(flatten(state)) if len(weight) == 1 else None)


def label_each(
    inputs: Inputs,
    graphs: list[Prepared],
    flowed: list[Flowed],
    network: ReadOut,
    feature_weight: float,
) -> Beliefs:
    """Label all `graphs` of a call. The graph alone has a say of 1 − `feature_weight`."""
    labels, guesses = inputs.labels, inputs.guesses

    def blended(task: Task, flowed: list[Flowed]) -> Beliefs:
        if feature_weight == 1 or task.prepared.features is None:
            return label(task, flowed, network)
        bare = task._replace(prepared=task.prepared._replace(features=None))
        alone, full = label(bare, list(flowed), network), label(task, flowed, network)
        scores = alone.scores.where(alone.scores.any(1, keepdim=True), full.scores)
        weight = feature_weight * full.feature_weight
        state = full.for_new_rows and full.for_new_rows | {"feature_weight": weight[0]}
        posterior = alone.posterior.lerp(full.posterior, feature_weight)
        return Beliefs(scores.lerp_(full.scores, feature_weight), posterior, weight, state)

    weight = labels.rows.new_zeros(inputs.num_graphs)
    if len(labels.classes) < 2 and guesses is None:  # Nothing is in doubt.
        return Beliefs(flowed.pop().votes, labels.rows, weight, None)
    if isinstance(graphs[0].nodes, slice):
        return blended(Task.of(graphs[0], labels, inputs.prior, guesses), flowed)

    directions, scores, _ = flowed.pop()
    scores, posterior = scores.clone(), labels.rows.clone()
    for prepared in graphs:
        assert isinstance(prepared.nodes, Tensor)
        own, guessed = (
            labels.among(prepared.nodes),
            None if guesses is None else guesses[prepared.nodes],
        )
        own = own.without_unused(None) if guessed is None else own
        if len(own.classes) > 1 or guessed is not None:
            columns = torch.searchsorted(labels.classes, own.classes)
            cells = prepared.nodes[:, None], columns
            prior = None if inputs.prior is None else inputs.prior[prepared.numbers, columns]
            flow = Flowed(directions[cells], scores[cells], None)
            found = blended(Task.of(prepared, own, prior, guessed), [flow])
            rows = torch.searchsorted(labels.nodes, prepared.nodes[own.nodes])
            scores[cells], posterior[rows[:, None], columns] = found.scores, found.posterior
            weight[prepared.numbers] = found.feature_weight
    return Beliefs(scores, posterior, weight, None)
