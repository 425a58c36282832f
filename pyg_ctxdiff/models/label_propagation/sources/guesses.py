"""Another model's guesses: as they were given, and as the graph and the features amend them.

No label enters those, so the labelled nodes show how far each can be trusted. TransCLIP (Zanella
et al., NeurIPS 2024) and StatA (Zanella et al., 2025) also refit class means to guesses.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.balance import odds_
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.sources.base import Scores, log_score
from pyg_ctxdiff.models.label_propagation.sources.means import Discriminant
from pyg_ctxdiff.models.label_propagation.sources.walks import by_company
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.nn.numerics import normalize_rows

NAMES = (
    *("guess", "log guess", "guess lead", "evened lead", "spread", "log spread"),
    *("amended", "log amended", "guess company", "has guess", "guessed size", "has labels"),
)
_STEPS, _KEPT = 10, 0.2
_LEAD, _SHARPNESS = 2.0, 3.0  # That of the usual best guess over the mean class, and its factor.
_BY_MEANS, _BY_NEIGHBORS, _BY_SIZE = 8.0, 4.0, 0.5


class Guesses(NamedTuple):
    """`[N, C]` each.

    Attributes:
        given: The probabilities, with zeros for no guess.
        lead: Each class's logarithm less the node's largest, on a scale that does not depend on
            how sure the other model is of itself. It is 0 on a node without a guess.
        spread: The guesses, smoothed over the graph. They are 0 where none arrives.
        amended: Probabilities that also agree with the class means and sizes that they imply.
    """

    given: Tensor
    lead: Tensor
    spread: Tensor
    amended: Tensor

    @staticmethod
    def of(task: Task, guesses: Tensor) -> "Guesses":
        prepared, graphs = task.prepared, task.prepared.graphs
        present, guessed = graphs.spread(task.present), guesses.any(1, keepdim=True)
        # A probability of 0 counts as a little less than the graph's smallest.
        rarest = graphs.max(guesses.where(guesses > 0, 1).amin(1).clamp(min=1e-30).reciprocal())
        lead = guesses.maximum(graphs.spread(0.5 / rarest)[:, None]).log_()
        lead = lead.sub_(lead.amax(1, keepdim=True)).mul_(present)
        usual = -graphs.sum(lead.sum(1)) / graphs.sum(guessed[:, 0].to(lead.dtype)).clamp(min=1)
        usual /= task.present.sum(1).clamp(min=1)
        lead = lead.mul_(graphs.spread(_LEAD / usual.clamp(min=1e-4))[:, None]).clamp_(min=-12)

        spread = own = normalize_rows(odds_(_SHARPNESS * lead).mul_(present & guessed))
        for _ in range(_STEPS):
            spread = prepared.average(spread).lerp_(own, _KEPT)
        spread = normalize_rows(spread, out=spread)

        p, allowed = own.lerp_(spread, 0.5), present & spread.any(1, keepdim=True)
        for _ in range(_STEPS):
            logits = torch.add(lead, prepared.average(p), alpha=_BY_NEIGHBORS)
            logits.add_(graphs.spread(_sizes(task, p).log()), alpha=_BY_SIZE)
            if prepared.features is not None:
                space = prepared.features.spaces[1]
                means = Discriminant.fit(space, p, Nodes(p, None))
                logits.add_(means.angles(space.rows), alpha=_BY_MEANS)
            p = normalize_rows(odds_(logits.masked_fill_(~allowed, -1e4)).mul_(allowed))
        return Guesses(guesses, lead, spread, p)

    def ranking(self, rows: slice) -> Scores:
        """The scores of some rows that help to choose their candidates."""
        given, lead, spread, amended = (values[rows] for values in self)
        scores = {"guess lead": lead / 2 + 1}
        for name, p in {"guess": given, "spread": spread, "amended": amended}.items():
            scores |= {name: 2 * p, f"log {name}": log_score(p)}
        return scores

    def describe(self, task: Task, classes: Tensor) -> Scores:
        """The other scores, of each node's candidate `classes` `[N, K]`."""
        graphs, guessed = task.prepared.graphs, self.given.any(1, keepdim=True).to(self.lead)
        cells = graphs.index[:, None], classes
        favour = graphs.sum(self.lead) / graphs.sum(guessed).clamp(min=1)
        sizes = _sizes(task, self.amended) * task.present.sum(1, keepdim=True).clamp(min=1)
        return {
            "evened lead": (self.lead.gather(1, classes) - favour[cells] * guessed) / 2,
            "guess company": by_company(task, self.amended).gather(1, classes),
            "has guess": guessed.expand_as(classes),
            "guessed size": sizes.log().clamp(-5, 5)[cells] / 2,
            "has labels": task.counts.clamp(max=1)[cells],
        }


def _sizes(task: Task, p: Tensor) -> Tensor:
    """The classes' shares `[G, C]`, none of them 0."""
    total = task.prepared.graphs.sum(p)
    return (total + 0.1) / (total.sum(1, keepdim=True) + 1)
