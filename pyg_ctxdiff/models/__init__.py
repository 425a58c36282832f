"""Layers composed into whole methods."""

from pyg_ctxdiff.models.label_propagation.model import ContextLabelPropagation

__all__ = ["ContextLabelPropagation"]
