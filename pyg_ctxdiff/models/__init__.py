"""Layers composed into whole methods."""

from pyg_ctxdiff.models.label_propagation.model import ContextLabelPropagation
from pyg_ctxdiff.models.point_cloud.transformer import PointCloudTransformer

__all__ = ["ContextLabelPropagation", "PointCloudTransformer"]
