"""Record what a release promises: `python -m tests.promises.record`.

It adds new names, arguments and checkpoints, and never changes a recorded one.
"""

import gzip
import importlib
import inspect
import json
from pathlib import Path

import torch
from torch.nn import Linear

from pyg_ctxdiff import graph, models, nn

FOLDER = Path(__file__).parent
BASE = nn.FusedMessagePassing
SIGNATURES = FOLDER / "signatures.json"
MODULES = "acceleration distributed episodes estimator exceptions graph inspection models nn ops"
MODULES += " transforms"
# The steps that a layer defines for `propagate` and `edge_updater` to call.
HOOKS = ("message", "message_and_aggregate", "edge_update", "fused_edge_update", "explain_message")
HOOKS += ("get_extra_state", "set_extra_state")  # And those that torch calls.

# Each trainable module, and the inputs that it is called with.
TRAINABLE = {
    "diffusion": (
        lambda: nn.ContextDiffusion("smooth", num_steps=3, learn_sigma=True, learn_step_size=True),
        "x edges",
    ),
    "diffusion-auto": (
        lambda: nn.ContextDiffusion(
            "plain", num_steps=3, sigma="auto", teleport=0.1, learn_sigma=True
        ),
        "x edges",
    ),
    "diffusion-conv": (lambda: nn.ContextDiffusionConv(4, 3), "x edges"),
    "attention-conv": (lambda: nn.OffsetAttentionConv(4, 3, heads=2, edge_dim=2), "x edges labels"),
    "tmd": (lambda: nn.TMDLayer(4), "x x edges"),
    "attention": (lambda: nn.OffsetAttention(4), "x edges"),
    "attention-pct": (lambda: nn.OffsetAttention(4, normalization="pct"), "x edges"),
    "node-update": (lambda: nn.EdgeNormalizedConv(Linear(12, 2)), "x edges labels"),
    "edge-update": (lambda: nn.EdgeLabelUpdate(4), "x edges labels"),
    "clouds": (lambda: models.PointCloudTransformer(3), "pos"),
    "clouds-small": (lambda: models.PointCloudTransformer(3, preset="small"), "pos"),
    "clouds-point-tmd": (
        lambda: models.PointCloudTransformer(3, preset="small", head="point", mixer="tmd"),
        "pos",
    ),
    "few-shot": (lambda: models.FewShotEGNN(4), "x y"),
    "few-shot-tmd": (lambda: models.FewShotEGNN(4, tmd=True, transductive=False), "x y"),
    "contour": (lambda: models.DeepActiveContour(3), "images"),
    "contour-options": (
        lambda: models.DeepActiveContour(3, weight_maps=False, color_encoder=True, tmd=True),
        "images",
    ),
}


def public():
    """Yield the dotted name and the object of each public function, class, method and property."""
    for name in MODULES.split():
        module = importlib.import_module(f"pyg_ctxdiff.{name}")
        for export in module.__all__:
            value = getattr(module, export)
            yield f"{name}.{export}", value
            for member, part in inspect.getmembers(value) if inspect.isclass(value) else ():
                function = getattr(part, "fget", part)
                ours = inspect.isfunction(function) and function.__module__.startswith("pyg_ctx")
                inherited = value is not BASE and member in vars(BASE)
                if ours and not inherited and not member.startswith("_") and member not in HOOKS:
                    yield f"{name}.{export}.{member}", part


def parameters(value):
    """Each parameter as text, such as `k=10`, with a `*` before those that are keyword-only."""
    results = (graph.Graph, graph.Halo, models.PropagationResult, models.ScribbleResult)
    results += (models.TagResult,)
    if isinstance(value, property) or value in results:
        return []  # Users build none of these themselves.
    if inspect.isclass(value) and issubclass(value, Warning):
        return []
    if value is models.PropagationSettings:  # Its defaults may become more accurate.
        return [f"*{name}" for name in inspect.signature(value).parameters]
    found = (p for p in inspect.signature(value).parameters.values() if p.name[0] != "_")
    return ["*" * (p.kind == p.KEYWORD_ONLY) + str(p.replace(annotation=p.empty)) for p in found]


def record_checkpoint(make, names, path):
    """The weights repeat with a prime period, so that the file compresses to a few kB."""
    torch.manual_seed(0)
    module = make().eval()
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            pattern = torch.randn(61)[torch.arange(value.numel()) % 61].view(value.shape)
            if value.dim() > 1:
                value.copy_(pattern / value[0].numel() ** 0.5)
            else:
                value += 0.1 * (pattern.abs() if name.endswith("running_var") else pattern)
    x = torch.rand(12, 4)
    edges = nn.KNNAffinity(3)(x)[0]
    inputs = {"x": x, "edges": edges, "labels": torch.rand(edges.size(1), 2)}
    inputs |= {"pos": torch.rand(64, 3), "images": torch.rand(2, 3, 9, 10)}
    inputs["y"] = torch.tensor([0, 1, 2] + [-1] * 9)
    inputs = [inputs[name] for name in names.split()]
    with gzip.open(path, "wb") as file, torch.no_grad():
        torch.save({"state": module.state_dict(), "in": inputs, "out": module(*inputs)}, file)


if __name__ == "__main__":
    recorded = json.loads(SIGNATURES.read_text()) if SIGNATURES.exists() else {}
    for name, value in public():
        old = recorded.setdefault(name, [])
        old += [parameter for parameter in parameters(value) if parameter not in old]
    lines = (f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in sorted(recorded))
    SIGNATURES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, (make, names) in TRAINABLE.items():
        if not (path := FOLDER / f"{name}.pt.gz").exists():
            record_checkpoint(make, names, path)
