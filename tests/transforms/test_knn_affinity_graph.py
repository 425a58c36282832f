import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.transforms import KNNAffinityGraph
from tests import graphs, reference


@pytest.mark.parametrize("attr", ["x", "pos"])
def test_replaces_the_graph_of_a_copy(attr):
    points, old = torch.randn(10, 3), graphs.path(6)
    data = Data(edge_index=old, edge_attr=torch.ones(10), y=torch.arange(10), **{attr: points})
    out = KNNAffinityGraph(3)(data)
    expected = reference.affinity(points, 3, "local")
    assert_close(reference.dense(out.edge_index, out.edge_weight, 10), expected)
    assert set(out.keys()) == {attr, "y", "edge_index", "edge_weight"}
    assert data.edge_index is old
    assert "edge_attr" in data


def test_missing_points():
    with pytest.raises(ValueError, match="no x or pos"):
        KNNAffinityGraph()(Data(num_nodes=3))


def test_a_batch_is_refused_and_links_to_predict_are_kept():
    data = Data(x=torch.eye(3), edge_label_index=torch.tensor([[0], [1]]), edge_label=torch.ones(1))
    assert KNNAffinityGraph(2)(data).edge_label.tolist() == [1]
    with pytest.raises(TypeError, match="is a Batch"):
        KNNAffinityGraph(2)(Batch.from_data_list([data, data]))
