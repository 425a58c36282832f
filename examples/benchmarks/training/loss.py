"""The cross-entropy of the true classes, which is what makes the results probabilities."""

import torch

from pyg_ctxdiff.models.label_propagation.readout.layers import widen
from pyg_ctxdiff.nn.numerics import normalize_rows


def cross_entropy(log_p, evidence, nodes, classes):
    """And the share of errors. Rows whose class was ruled out beforehand do not count."""
    hit = (evidence.classes[nodes] == classes[:, None]) & evidence.possible[nodes]
    others, log_p = evidence.others[nodes], log_p[nodes]
    chosen = torch.cat([hit, (~hit.any(1) & (others > 0))[:, None]], 1)
    count = chosen.sum() + 1e-9
    wrong = 1 - hit.gather(1, log_p[:, :-1].argmax(1, keepdim=True)).sum() / (len(nodes) + 1e-9)
    return -(log_p * chosen).sum() / count, float(wrong)


def losses(network, example):
    """What to minimise; and the cross-entropies and errors of fitted, labelled and new rows."""
    task, evidence, facts, (hidden, labelled), new = example.open()
    reading = network(task, evidence, facts)
    parts = {"labels": cross_entropy(reading.log_p, evidence, *labelled)}
    total = 0.5 * parts["labels"][0] * min(labelled.size(1) / 20, 1)
    if hidden.size(1):
        parts["rows"] = cross_entropy(reading.log_p, evidence, *hidden)
        earlier = sum(cross_entropy(log_p, evidence, *hidden)[0] for log_p in reading.earlier)
        total = total + parts["rows"][0] + 0.1 * earlier
    if new is not None:
        (row, node), share, views, scores, y = new
        everywhere = evidence.possible.any(1, keepdim=True).expand(-1, task.counts.size(1))
        p = widen(reading.log_p.detach(), evidence, everywhere)
        p[task.labels.nodes] = task.labels.rows
        near = normalize_rows(
            p.new_zeros(len(y), p.size(1)).index_add_(0, row, p[node] * share[:, None])
        )
        log_p, found, _ = network.new_rows(
            near, views, scores, reading.discriminants, reading.context
        )
        parts["new rows"] = cross_entropy(log_p, found, torch.arange(len(y)), y)
        total = total + (0.3 if hidden.size(1) > 50 else 1) * parts["new rows"][0]
    # An error counts for more where errors are rare.
    usual = parts.get("rows", parts.get("new rows", parts["labels"]))[0].detach()
    return total / (usual + 0.25).sqrt(), {
        k: (loss.item(), wrong) for k, (loss, wrong) in parts.items()
    }
