"""Seeing what diffusion did: networkx export, graph reports and plots."""

from pyg_ctxdiff.inspection.export import to_networkx
from pyg_ctxdiff.inspection.load import from_networkx
from pyg_ctxdiff.inspection.paths import strongest_path
from pyg_ctxdiff.inspection.plots import plot_flow, plot_graph, plot_metrics
from pyg_ctxdiff.inspection.reports import report

__all__ = [
    "from_networkx",
    "plot_flow",
    "plot_graph",
    "plot_metrics",
    "report",
    "strongest_path",
    "to_networkx",
]
