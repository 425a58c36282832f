import pytest
import torch
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.transforms import FarthestPoints, RadiusGraph
from tests import graphs, reference_points


@pytest.fixture
def cloud():
    data = Data(pos=torch.rand(20, 3), y=torch.arange(20), category=torch.tensor([7]), num_nodes=20)
    return data.update({"edge_index": graphs.path(11), "edge_attr": torch.ones(20)})


def test_the_radius_graph_replaces_the_edges(cloud):
    out = RadiusGraph(0.5, loop=True, max_num_neighbors=4)(cloud)
    assert torch.equal(out.edge_index, reference_points.radius_graph(cloud.pos, 0.5, None, True, 4))
    assert "edge_attr" not in out
    assert "edge_attr" in cloud


def test_farthest_points_take_their_attributes_along(cloud):
    out, index = FarthestPoints(0.25, random_start=False)(cloud), reference_points.fps(cloud.pos, 5)
    assert torch.equal(out.pos, cloud.pos[index])
    assert torch.equal(out.y, index)
    assert (out.num_nodes, out.category.tolist(), out.edge_index) == (5, [7], None)
    assert cloud.num_nodes == 20


@pytest.mark.parametrize("transform", [RadiusGraph(1), FarthestPoints()], ids=str)
def test_errors(transform, cloud):
    with pytest.raises(TypeError, match="is a Batch"):
        transform(Batch.from_data_list([cloud]))
    with pytest.raises(TypeError, match="'pos' must be a tensor"):
        transform(Data(x=torch.eye(3)))


def test_arrays_and_lists_are_thinned_with_the_points():
    pos = torch.rand(10, 3)
    out = FarthestPoints(0.3)(Data(pos=pos, array=pos.cpu().numpy(), rows=pos.tolist()))
    assert out.array.tolist() == out.rows == out.pos.tolist()
