"""`MessagePassing` layers."""

from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.diffusion.affinity import KNNAffinity
from pyg_ctxdiff.nn.diffusion.consistent import ConsistentDiffusivity
from pyg_ctxdiff.nn.diffusion.context_diffusion import ContextDiffusion
from pyg_ctxdiff.nn.diffusion.conv import ContextDiffusionConv
from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity
from pyg_ctxdiff.nn.diffusion.divergence import GraphDivergence
from pyg_ctxdiff.nn.diffusion.gradient import GraphGradient
from pyg_ctxdiff.nn.diffusion.laplacian import AnisotropicLaplacian
from pyg_ctxdiff.nn.diffusion.local_match import LocalMatchDiffusivity
from pyg_ctxdiff.nn.diffusion.plain import PlainDiffusivity
from pyg_ctxdiff.nn.diffusion.smooth import SmoothDiffusivity
from pyg_ctxdiff.nn.edge_labels.edge_label_update import EdgeLabelUpdate
from pyg_ctxdiff.nn.edge_labels.edge_normalized_conv import EdgeNormalizedConv
from pyg_ctxdiff.nn.level_set.level_set_step import LevelSetStep
from pyg_ctxdiff.nn.offset_attention import OffsetAttention
from pyg_ctxdiff.nn.offset_attention_conv import OffsetAttentionConv
from pyg_ctxdiff.nn.poisson.propagation import PoissonPropagation
from pyg_ctxdiff.nn.tmd_layer import TMDLayer

__all__ = [
    "AnisotropicLaplacian",
    "ConsistentDiffusivity",
    "ContextDiffusion",
    "ContextDiffusionConv",
    "Diffusivity",
    "EdgeLabelUpdate",
    "EdgeNormalizedConv",
    "FusedMessagePassing",
    "GraphDivergence",
    "GraphGradient",
    "KNNAffinity",
    "LevelSetStep",
    "LocalMatchDiffusivity",
    "OffsetAttention",
    "OffsetAttentionConv",
    "PlainDiffusivity",
    "PoissonPropagation",
    "SmoothDiffusivity",
    "TMDLayer",
]
