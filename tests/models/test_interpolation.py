import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.exceptions import UnreachedWarning
from pyg_ctxdiff.graph import grid_graph
from pyg_ctxdiff.models import ContextInterpolation
from tests import graphs

model, nan = ContextInterpolation(), torch.nan


@pytest.mark.parametrize("length", [5, 80, 3000])
def test_a_gap_of_any_length_on_a_path_becomes_a_line(length):
    line = torch.linspace(-3, 7, length)[:, None] * torch.tensor([1, -1e20])
    values = line.clone()
    values[1:-1, 0], values[2:-1, 1] = nan, nan
    assert_close(model(values, graphs.path(length)) / line[-1], line / line[-1], atol=0.02, rtol=0)


def test_a_wide_hole_among_many_known_values_is_filled():
    ramp = torch.linspace(0, 1, 200).expand(200, -1)
    values = ramp.clone()
    values[20:110, 100:190] = nan
    assert_close(model(values.flatten(), grid_graph((200, 200))), ramp.flatten(), atol=0.02, rtol=0)


def test_borders_stay_sharper_than_without_a_diffusivity():
    step = (torch.arange(40) > 19).float().repeat(40)
    values, edges = step.where(torch.rand(1600) < 0.2, nan), grid_graph((40, 40))
    ours, smooth = (
        (m(values, edges) - step).abs().mean() for m in (model, ContextInterpolation(None))
    )
    assert ours < 0.7 * smooth


def test_known_values_stay_and_set_the_range():
    values = torch.randn(200, 2, 3).where(torch.rand(200, 2, 3) < 0.3, nan)
    out = model(values, graphs.path(200))
    assert torch.equal(out[~values.isnan()], values[~values.isnan()])
    assert torch.equal(out.amax(0), values.nan_to_num(-9).amax(0))


def test_what_nothing_reaches_gets_its_graphs_mean():
    edge = torch.tensor([[0], [1]])
    parts = [Data(torch.tensor([[a, nan], [3 * a, nan], [nan, nan]]), edge) for a in (1.0, 10.0)]
    with pytest.warns(UnreachedWarning) as caught:
        assert model(Batch.from_data_list(parts))[2::3].tolist() == [[2, 0], [20, 0]]
    assert ["2 of the 6 nodes" in str(w.message) for w in caught] == [True, False]


def test_nothing_known():
    with pytest.raises(ValueError, match="NaN everywhere"):
        model(torch.full((3,), nan), graphs.path(3))
