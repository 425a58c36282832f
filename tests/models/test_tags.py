"""Tags, in the model."""

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import nn
from pyg_ctxdiff.exceptions import CalibrationWarning
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn.poisson.solver import PoissonSystem
from tests import graphs

model = ContextLabelPropagation(multilabel=True)
PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])


def tagged():
    """Four clusters with three tags, of which a tenth of the entries are known."""
    x, cluster = graphs.blobs((100,) * 4, 4.0, 20)
    truth = torch.tensor([[1.0, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0]])[cluster]
    return x, truth, truth.where(torch.rand(400, 3) < 0.1, torch.nan), *nn.KNNAffinity()(x)


@pytest.mark.parametrize("features", [False, True])
def test_tags_are_found_and_known_entries_stay(features):
    x, truth, y, edges, w = tagged()
    result = model.solve(y, edges, None, w, x=x if features else None)
    assert (result.labels == truth).float().mean() > 0.96
    assert_close(result.scores[~y.isnan()], y[~y.isnan()])
    assert y[result.suggest(5)].isnan().any(1).all()
    again = model.solve(y.nan_to_num(-1).long(), init=result)
    assert_close(again.scores, result.scores)


def test_without_a_diffusivity_each_tag_gets_what_it_would_alone():
    x, truth, _, edges, w = tagged()
    options, mask = {"diffusivity": None, "tol": 1e-10}, torch.arange(400) % 20 == 0
    on = {"edge_index": edges, "mask": mask, "edge_weight": w.double(), "x": x.double()}
    alone = [ContextLabelPropagation(**options)(tag.long(), **on)[:, 1] for tag in truth.T]
    together = ContextLabelPropagation(**options, multilabel=True)(truth, **on)
    assert_close(together, torch.stack(alone, 1), atol=1e-5, rtol=0)


def test_all_tags_share_each_solve(monkeypatch):
    widths, solve = [], PoissonSystem.solve_
    monkeypatch.setattr(
        PoissonSystem, "solve_", lambda self, f, b: (widths.append(f.size(1)), solve(self, f, b))[1]
    )
    model(*tagged()[2:4])
    assert widths == [3] * 4


def test_a_tag_with_one_answer_is_not_certain():
    y = torch.tensor([[0, 1], [-1, -1], [0, -1], [0, -1]])
    with pytest.warns(CalibrationWarning, match=r"tags \[1\]"):
        assert model(y, PATH)[1].tolist() == pytest.approx([0.5 / 4, 1 - 0.5 / 2], abs=0.01)


def test_shares_and_guesses():
    _, truth, y, edges, w = tagged()
    assert model(y, edges, class_prior=[0.5, 0.5, 0.3]).mean(0).tolist() == pytest.approx(
        [0.5, 0.5, 0.3], abs=0.02
    )
    guesses = (truth - 0.5 + 0.7 * torch.randn(400, 3)).sigmoid()
    assert (model.predict(None, edges, None, w, y_soft=guesses) == truth).float().mean() > 0.9


@pytest.mark.parametrize("unknown", [0, torch.nan])
def test_tags_as_classes_name_the_option(unknown):
    with pytest.raises(ValueError, match="multilabel=True"):
        ContextLabelPropagation()(torch.tensor([[1, 1], [unknown] * 2, [0, 0], [0, 1]]), PATH)


@pytest.mark.parametrize(
    ("column", "message"),
    [([2, 0, 0, 1], "0, 1"), ([torch.nan] * 4, "unknown everywhere"), ([1, -1, -1, 1], "no 0")],
)
def test_bad_tags(column, message):
    with pytest.raises(ValueError, match=message):
        model(torch.tensor([[1, 1, 1, 1], column]).T, PATH)
