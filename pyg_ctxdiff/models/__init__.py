"""Layers composed into whole methods."""

from pyg_ctxdiff.models.few_shot.model import FewShotEGNN
from pyg_ctxdiff.models.label_propagation.model import ContextLabelPropagation
from pyg_ctxdiff.models.point_cloud.transformer import PointCloudTransformer

__all__ = ["ContextLabelPropagation", "FewShotEGNN", "PointCloudTransformer"]
