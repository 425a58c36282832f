"""Tags: each is a task with two classes, and all share the graph and one solve of the flow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff._checks import check_tensor, from_array, require_range
from pyg_ctxdiff.exceptions import CalibrationWarning, warn
from pyg_ctxdiff.models.label_propagation.flow import Flow
from pyg_ctxdiff.models.label_propagation.inputs import Inputs, read_inputs
from pyg_ctxdiff.models.label_propagation.problem import Problem, assemble, split
from pyg_ctxdiff.models.label_propagation.run import Flowed, FlowState
from pyg_ctxdiff.models.labels import Labels, read_mask, read_prior


def read_tags(
    y: Any, mask: Any, y_soft: Any, num_classes: Any, class_prior: Any, **others: Any
) -> tuple[Inputs, list[Inputs]]:
    """The inputs of all tags, with the columns no and yes for each; and those of each tag."""
    guesses = None if y_soft is None else _as_pairs("y_soft", y_soft, None)
    pairs = torch.zeros_like(guesses) if y is None and guesses is not None else None
    pairs = _as_pairs("y", y, mask) if pairs is None else pairs
    count = pairs.size(1)
    if guesses is not None and (guesses.shape, guesses.device) != (pairs.shape, pairs.device):
        raise ValueError(f"'y_soft' must have the shape {[len(pairs), count]} and device of 'y'")
    if num_classes not in (None, count):
        raise ValueError(f"'y' has {count} tags, but 'num_classes' is {num_classes}")
    # Halving keeps a 0/1 matrix from looking like the tags that these columns no longer are.
    joint = read_inputs(pairs.flatten(1) / 2, **others, required=guesses is None).on_one_process()
    labels, shares, each = joint.labels, _read_shares(class_prior, count), []
    for tag, rows in enumerate(pairs[labels.nodes].to(labels.rows.dtype).unbind(1)):
        own, guessed = _of_tag(labels, rows), None if guesses is None else guesses[:, tag].to(rows)
        own = own.without_unused(None) if guessed is None else own
        if len(pairs) and not (len(own.nodes) or (guessed is not None and guessed.any())):
            raise ValueError(f"'y' is unknown everywhere for tag {tag}")
        prior = None if shares is None else read_prior(shares[tag], own, joint.batch, None)
        each.append(replace(joint, labels=own, prior=prior, guesses=guessed))
    return joint, each


def warn_of_tags_without_a_no(each: list[Inputs]) -> None:
    if tags := [tag for tag, own in enumerate(each) if own.labels.classes.tolist() == [1]]:
        message = f"The tags {tags} are 1 wherever they are known, so every node gets them"
        warn(f"{message}; mark some nodes without them with 0", CalibrationWarning)


def flow_together(
    joint: Inputs,
    each: list[Inputs],
    make_flow: Callable[[Problem], tuple[Flow, Callable[[Tensor], Tensor]]],
    updates: Iterable[int],
) -> Iterator[Flowed]:
    """Solve for a column of each tag at once, through one diffusivity. Then yield each tag's flow.

    `make_flow` gives the flow on a problem, and its diffusivity.
    """
    settled, problem = split(*joint.simple, joint.labels)
    settled = pad(joint.labels.classes, (0, 1), value=-2)[settled]
    solved = None if problem is None else _solve(each, *make_flow(problem), updates)
    for tag, inputs in enumerate(each):
        both = inputs.labels._replace(classes=torch.arange(2, device=settled.device))
        own = (settled % 2).where(settled // 2 == tag, -1)
        g, votes, state = (None, None, None) if solved is None else next(solved)
        g, votes = (assemble(both, own, problem, v)[:, inputs.labels.classes] for v in (g, votes))
        yield Flowed(g, votes, state)


def _solve(
    each: list[Inputs], flow: Flow, diffusivity: Callable[[Tensor], Tensor], updates: Iterable[int]
) -> Iterator[Flowed]:
    problem = flow.problem
    flows, places = zip(*(_of_one(flow, inputs) for inputs in each), strict=True)
    flow.sources = problem.labels.new_zeros(len(problem.labelled), len(each))
    for column, own, place in zip(flow.sources.T, flows, places, strict=True):
        column[place] = own.sources[:, 1]

    def directions(tag: int) -> Tensor:
        return flows[tag].directions(torch.stack([-f[:, tag], f[:, tag]], 1))

    f, q = problem.labels.new_zeros(len(problem.part.nodes), len(each)), flow.resting
    total, converged = flow.solve_(f, q)
    for _ in updates:
        guide = torch.stack([directions(tag)[:, 1] for tag in range(len(each))], 1)
        q = diffusivity(guide.div_(flow.contrast(guide)))
        count, done = flow.solve_(f, q)
        total, converged = total + count, converged and done
    for tag, own in enumerate(flows):
        g = directions(tag)
        yield Flowed(g, own.vote_(g.clone()), FlowState(own.problem, q, total, converged))


def _of_one(flow: Flow, inputs: Inputs) -> tuple[Flow, Tensor]:
    """The flow of one tag, and which of the problem's labelled nodes know it."""
    problem, labels, part = flow.problem, inputs.labels, flow.problem.part
    nodes = part.nodes[problem.labelled]
    known = torch.isin(nodes, labels.nodes)
    rows = labels.widen(labels.rows)[torch.searchsorted(labels.nodes, nodes[known])]
    labelled, both = problem.labelled[known], torch.arange(2, device=nodes.device)
    counts = part.components.among(labelled).sum(rows)
    own = Problem(part, labelled, rows, problem.label_weight[known], both, counts, problem.hops)
    prior = None if inputs.prior is None else labels.widen(inputs.prior)
    return flow.with_labels(own, own.of_components(prior, inputs.batch)), known


def _of_tag(labels: Labels, rows: Tensor) -> Labels:
    known, both = rows.any(1), torch.arange(2, device=rows.device)
    return Labels(labels.nodes[known], rows[known], both, 2, labels.weight[known])


def _as_pairs(name: str, tags: Any, mask: Any) -> Tensor:
    """The chances of no and yes `[N, T, 2]`, or two zeros for an unknown entry."""
    check_tensor(name, tags := from_array(tags))
    if tags.dim() != 2 or tags.size(1) == 0:
        raise ValueError(f"with multilabel=True, '{name}' must be [N, T] (got {list(tags.shape)})")
    tags = tags if tags.is_floating_point() else tags.to(torch.get_default_dtype())
    read = torch.full_like(tags[:, 0], mask is None, dtype=torch.bool)
    read = read if mask is None else read.index_fill_(0, read_mask("mask", mask, tags), True)
    marked, known = (tags == -1) & read[:, None], ~tags.isnan() & read[:, None]
    if marked.any() and not ((tags == 0) & known).any():
        raise ValueError(f"'{name}' holds -1 and no 0; write 0 for no, and NaN or -1 for unknown")
    known &= ~marked
    message = f"'{name}' must hold 0, 1, a chance between them or NaN, and does not in row {{}}"
    yes = require_range(tags.where(known, 0), 0, message, 1)
    return torch.stack([(1 - yes) * known, yes], 2)


def _read_shares(prior: Any, count: int) -> Tensor | None:
    """The proportions of no and yes `[T, 2]`."""
    if prior is None:
        return None
    message = f"with multilabel=True, 'class_prior' must hold {count} shares between 0 and 1"
    if isinstance(prior, Mapping) or (
        shares := torch.as_tensor(prior, device="cpu").double()
    ).shape != (count,):
        raise ValueError(message)
    return torch.stack([1 - require_range(shares, 0, message, 1), shares], 1)
