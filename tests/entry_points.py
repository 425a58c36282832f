"""A valid call of each public function, and of the models' methods, for `test_properties`.

The layers' `forward` is in `contract_cases`. Each function's own tests hold it to a reference.
"""

import inspect

import networkx as nx
import torch
from torch_geometric.data import Data

from pyg_ctxdiff import distributed, graph, inspection, models, nn, transforms
from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.estimator import (
    ContextDiffusionClassifier,
    ContextDiffusionRegressor,
    LabeledKFold,
    choose_rows,
)
from tests.test_contract import cast, sample


def _inputs():
    inputs = cast(sample(), torch.float32)
    classes, zeros = torch.arange(12) % 3, torch.zeros(12, dtype=torch.long)
    return inputs | {
        "classes": classes,
        "rows": torch.arange(12),
        "target": inputs["edge_index"][1],
        "y": classes.where(torch.arange(12) < 3, -1),
        "mask": torch.arange(12) < 3,
        "prior": torch.ones(3),
        "batch": torch.arange(12) // 7,
        "batch_y": torch.arange(12) // 5 % 2,
        "owner": zeros,
        "neighbors": torch.randint(12, (12, 4)),
        "image": torch.rand(6, 7),
        "images": torch.rand(2, 1, 6, 7),
        "masks": torch.rand(2, 6, 7) > 0.5,
        "group": zeros[:2],
        "frames": torch.linalg.qr(torch.randn(12, 3, 2)).Q,
        "metrics": torch.eye(2) * (1 + torch.rand(12, 1, 1)),
    }


def _entry(function):
    """The function, and a maker of the inputs that its parameters name."""
    names = inspect.signature(function).parameters
    return function, lambda: {key: value for key, value in _inputs().items() if key in names}


def _seeded(make, *args, **options):
    torch.manual_seed(0)
    return make(*args, **options).eval()


def _labelled(edge_index, edge_weight, classes, mask, diffusivity):
    attributes = {"edge_weight": edge_weight, "diffusivity": diffusivity, "train_mask": mask}
    return Data(edge_index=edge_index, y=classes, pred=classes, num_nodes=12, **attributes)


def _on_labelled(function):
    def run(edge_index, edge_weight, classes, mask, diffusivity):
        return function(_labelled(edge_index, edge_weight, classes, mask, diffusivity))

    return run


def _arrays(*tensors):
    return (t.to_dense().numpy() if torch.is_tensor(t) else t for t in tensors)


def _estimate(x, y, out):
    x, y, out = _arrays(x, y, out)
    model = ContextDiffusionClassifier(4).fit(x, y)
    return model.predict_proba(out), model.novelty(out), model.confidence_, model.suggest(2)


def _from_guesses(x, y, y_soft):
    x, y, y_soft = _arrays(x, y, y_soft)
    return ContextDiffusionClassifier(4).fit(x, y, y_soft=y_soft).label_distributions_


def _update(rows, y):
    model = ContextDiffusionClassifier(4).fit(torch.eye(12).numpy(), [0, 2] * 6)
    return model.update(*_arrays(rows, y)).label_distributions_


def _review(y, edge_index, edge_weight, x, out):
    model = models.ContextLabelPropagation(distrust=True)
    result = model.solve(y, edge_index, edge_weight=edge_weight, x=x)
    return result.probabilities, result.suggest(2), result.explain(5), result.novelty(x, out)


def _sharded(y, prior, edge_index):
    shard = distributed.Shard(torch.zeros(12, dtype=torch.long), edge_index)
    return distributed.ShardedLabelPropagation()(y, shard, class_prior=prior)


def _drawn(ax):
    ax.autoscale_view()
    return ax.viewLim.get_points()


_CALLS = {
    "infer_num_nodes": lambda edge_index: float(graph.infer_num_nodes(edge_index)),
    "KNNAffinity.weigh": lambda edge_weight, target: nn.KNNAffinity().weigh(edge_weight, target),
    "prepare": lambda edge_index: graph.prepare(edge_index, 12).edge_index,
    "knn_graph": lambda x, batch: graph.knn_graph(x, 3, batch),
    "knn": lambda x, out, batch, batch_y: graph.knn(x, out, 3, batch, batch_y),
    "approximate_neighbors": lambda x: graph.approximate_neighbors(x, 3),
    "radius_graph": lambda x, batch: graph.radius_graph(x, 1.0, batch),
    "fps": lambda x, batch: graph.fps(x, batch, random_start=False),
    "fps.ptr": lambda x: graph.fps(x, None, [0.5, 0.3], False, ptr=[0, 5, 12]),
    "radius": lambda x, out, batch, batch_y: graph.radius(x, out, 1.0, batch, batch_y, 3),
    "knn_interpolate": lambda x, pos, out: graph.knn_interpolate(x, pos, out),
    "complete_graph": lambda batch: graph.complete_graph(batch),
    "grid_graph": lambda grid_shape: graph.grid_graph(grid_shape),
    "KNNAffinityGraph": lambda x: transforms.KNNAffinityGraph(3)(Data(x)).edge_weight,
    "RadiusGraph": lambda pos: transforms.RadiusGraph(1.0)(Data(pos=pos)).edge_index,
    "FarthestPoints": lambda pos: transforms.FarthestPoints(0.5, False)(Data(pos=pos)),
    "from_image": lambda image: transforms.from_image(image, contrast=True),
    "to_image": lambda grid_shape: transforms.to_image(Data(torch.eye(12), grid_shape=grid_shape)),
    "Episodes": lambda x, classes: Episodes(x, classes, 1, way=2, queries=2)[0].y,
    "ContextDiffusionClassifier": _estimate,
    "ContextDiffusionClassifier.update": _update,
    "ContextDiffusionClassifier.y_soft": _from_guesses,
    "ContextDiffusionClassifier.partial_fit": lambda out, y: (
        ContextDiffusionClassifier(4)
        .fit(torch.eye(3).numpy(), [0, 1, 2])
        .partial_fit(*_arrays(out, y))
        .confidence_
    ),
    "ContextDiffusionRegressor": lambda x, mu, out: (
        ContextDiffusionRegressor(4).fit(*_arrays(x, mu)).predict(*_arrays(out))
    ),
    "TagResult": lambda y_soft, edge_index, mask, x: (
        models.ContextLabelPropagation(multilabel=True)
        .solve(y_soft, edge_index, mask, x=x)
        .suggest(2)
    ),
    "choose_rows": lambda x: choose_rows(*_arrays(x), 3, n_neighbors=4),
    "LabeledKFold": lambda x, y: list(LabeledKFold(2).split(*_arrays(x, y))),
    "choose_nodes": lambda edge_index, edge_weight, x: models.choose_nodes(
        edge_index, 3, edge_weight, x=x, num_nodes=12
    ),
    "PropagationResult": _review,
    "KNNAffinity.neighbors": lambda x, neighbors: nn.KNNAffinity(3)(x, neighbors=neighbors),
    "OffsetAttention.attend": lambda f, x, out, edge_index: nn.OffsetAttention(3).attend(
        f, x, out, edge_index
    ),
    "LevelSetStep.energy": lambda phi, x, grid_shape, mu: nn.LevelSetStep().energy(
        phi, x, grid_shape=grid_shape, mu=mu
    ),
    "ContextLabelPropagation.predict": lambda classes, edge_index, mask, prior: (
        models.ContextLabelPropagation().predict(classes, edge_index, mask, class_prior=prior)
    ),
    "ContextLabelPropagation.solve": lambda y, edge_index, x, mu: (
        models.ContextLabelPropagation(feature_weight=0.5)
        .solve(y, edge_index, x=x, label_weight=mu)
        .scores
    ),
    "FewShotEGNN.loss": lambda x, classes, mask: _seeded(models.FewShotEGNN, 3, num_layers=1).loss(
        x, classes, mask
    ),
    "ChanVese.init": lambda images, masks: models.ChanVese(num_steps=5, tol=0)(images, masks),
    "DeepActiveContour.loss": lambda images, masks, group: _seeded(
        models.DeepActiveContour, 1, num_steps=1, tmd=True
    ).loss(images, masks, group=group),
    "to_networkx": _on_labelled(lambda data: float(inspection.to_networkx(data).size())),
    "from_networkx": lambda edge_index: inspection.from_networkx(
        inspection.to_networkx(Data(edge_index=edge_index, num_nodes=12))
    ),
    "label_nodes": _on_labelled(
        lambda data: float(
            [*inspection.label_nodes(inspection.to_networkx(data), "y").values()].count(1)
        )
    ),
    "writable": _on_labelled(lambda data: float(inspection.writable(data, "json").size())),
    "report": _on_labelled(lambda data: float(len(inspection.report(data).cut_edges))),
    "strongest_path": _on_labelled(lambda data: float(sum(inspection.strongest_path(data, 9)))),
    "plot_graph": _on_labelled(
        lambda data: _drawn(inspection.plot_graph(data, pos=nx.circular_layout(range(12))))
    ),
    "plot_metrics": lambda pos, frames, metrics: _drawn(
        inspection.plot_metrics(pos, frames, metrics)
    ),
    "plot_flow": lambda x, prior: _drawn(inspection.plot_flow(x, classes=prior)),
    "knn_affinity": lambda x: distributed.knn_affinity(x, 3),
    "partition": lambda x, edge_index: distributed.partition(x, edge_index),
    "Shard": lambda owner, edge_index, edge_weight: (
        distributed.Shard(owner, edge_index, edge_weight).boundary_share
    ),
    "ShardedLabelPropagation": _sharded,
}
ENTRY_POINTS = {name: _entry(function) for name, function in _CALLS.items()}
