"""Each warning has a category, and points at the user's line."""

import pytest
import torch
from torch.nn import Identity
from torch_geometric.data import Data

from pyg_ctxdiff import exceptions, inspection, models, nn
from pyg_ctxdiff.models import ContextLabelPropagation as Propagation
from tests import graphs


def ends(model, lone=0, **options):
    return model(torch.tensor([0, *[-1] * 48, 1, *[-1] * lone]), graphs.path(50), **options)


def fit(**options):
    from sklearn.pipeline import make_pipeline

    from pyg_ctxdiff.estimator import ContextDiffusionClassifier

    model = make_pipeline(ContextDiffusionClassifier(2, **options))
    return model.fit([[float(k)] for k in range(50)], [0, *[-1] * 48, 1])


def folds(**options):
    from pyg_ctxdiff.estimator import LabeledKFold

    return LabeledKFold(**options)


def on_path(layer, **options):
    return layer(torch.arange(50.0), graphs.path(50), **options)


UNUSED = {
    "step_size": [lambda: Propagation(step_size=0.1)],
    "tol": [lambda: Propagation(method="paper", tol=0.1)],
    "max_iter": [lambda: Propagation(method="paper", max_iter=5)],
    "num_steps": [lambda: Propagation(None, num_steps=5)],
    "sigma": [
        lambda: Propagation(None, sigma=3.0),
        lambda: Propagation(nn.PlainDiffusivity(1.0), sigma=3.0),
        lambda: nn.ContextDiffusion(None, sigma=3.0),
    ],
    "pos": [
        lambda: ends(Propagation(), pos=torch.rand(50, 2)),
        lambda: on_path(nn.ContextDiffusion(num_steps=1), pos=torch.rand(50, 2)),
    ],
    "update_every": [lambda: nn.ContextDiffusion(None, update_every=2)],
    "hidden_channels": [lambda: nn.EdgeLabelUpdate(2, hidden_channels=4, nn=Identity())],
    "latent_channels": [
        lambda: nn.TMDLayer(1, encoder=Identity(), density=Identity(), latent_channels=1)
    ],
    "normalization": [
        lambda: models.PointCloudTransformer(2, preset="small", mixer="tmd", normalization="pct")
    ],
    "tmd": [lambda: models.DeepActiveContour(1, num_steps=0, tmd=True)],
    "group": [
        lambda: models.DeepActiveContour(1)(torch.rand(1, 1, 4, 4), group=torch.zeros(1).long())
    ],
    "random_state": [lambda: folds(random_state=0)],
    "num_hops": [lambda: inspection.to_networkx(Data(edge_index=graphs.path(3)), num_hops=1)],
}
WARNINGS = [
    *(("UnusedOption", f"'{name}' has no", call) for name in UNUSED for call in UNUSED[name]),
    ("Convergence", "'max_iter'", lambda: ends(Propagation(max_iter=2))),
    ("Convergence", "'max_iter'", lambda: on_path(nn.PoissonPropagation(max_iter=2))),
    ("Convergence", "'max_iter'", lambda: fit(max_iter=2)),
    (
        "Convergence",
        "'num_steps'",
        lambda: models.ChanVese(num_steps=1)(torch.rand(1, 1, 9, 9), torch.rand(1, 9, 9) > 0.5),
    ),
    (
        "Calibration",
        "one class",
        lambda: Propagation().solve(torch.tensor([0, -1]), graphs.path(2)).confidence,
    ),
    ("Calibration", "one class", lambda: fit()[-1].update(0, 1).confidence_),
    ("Unreached", "2 of the 52", lambda: ends(Propagation().predict, lone=2)),
    (
        "Input",
        "changes nothing",
        lambda: nn.ConsistentDiffusivity(1)(torch.arange(3.0), graphs.path(3), None, torch.ones(4)),
    ),
]


@pytest.mark.parametrize(("category", "text", "call"), WARNINGS)
def test_category_and_place(category, text, call):
    with pytest.warns(getattr(exceptions, f"{category}Warning"), match=text) as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]


def test_the_estimator_uses_scikit_learns_category():
    from sklearn.exceptions import ConvergenceWarning

    with pytest.warns(ConvergenceWarning, match="'max_iter'"):
        fit(max_iter=2)


def test_a_quiet_call_leaves_it_to_the_result():
    result = ends(Propagation(max_iter=2).solve, lone=2, quiet=True)
    assert not result.converged
    assert result.labels[-2:].tolist() == [-1, -1]
