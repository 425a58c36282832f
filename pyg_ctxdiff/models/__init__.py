"""Layers composed into whole methods."""

from pyg_ctxdiff.models.contour.chan_vese import ChanVese
from pyg_ctxdiff.models.contour.deep import DeepActiveContour
from pyg_ctxdiff.models.few_shot.model import FewShotEGNN
from pyg_ctxdiff.models.interpolation.model import ContextInterpolation
from pyg_ctxdiff.models.label_propagation.class_model import ClassModel
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.labeling.choose import choose_nodes
from pyg_ctxdiff.models.labeling.result import PropagationResult
from pyg_ctxdiff.models.labeling.tags import TagResult
from pyg_ctxdiff.models.point_cloud.transformer import PointCloudTransformer
from pyg_ctxdiff.models.propagation import ContextLabelPropagation
from pyg_ctxdiff.models.scribbles.model import ScribbleSegmentation
from pyg_ctxdiff.models.scribbles.result import ScribbleResult

__all__ = [
    "ChanVese",
    "ClassModel",
    "ContextInterpolation",
    "ContextLabelPropagation",
    "DeepActiveContour",
    "FewShotEGNN",
    "PointCloudTransformer",
    "PropagationResult",
    "PropagationSettings",
    "ScribbleResult",
    "ScribbleSegmentation",
    "TagResult",
    "choose_nodes",
]
