"""networkx graphs: labelling them, converting them, and seeing what diffusion did."""

from pyg_ctxdiff.inspection.drawing import plot_graph
from pyg_ctxdiff.inspection.export import to_networkx
from pyg_ctxdiff.inspection.formats import writable
from pyg_ctxdiff.inspection.label import label_nodes
from pyg_ctxdiff.inspection.load import from_networkx
from pyg_ctxdiff.inspection.paths import strongest_path
from pyg_ctxdiff.inspection.plots import plot_flow, plot_metrics
from pyg_ctxdiff.inspection.reports import report

__all__ = [
    "from_networkx",
    "label_nodes",
    "plot_flow",
    "plot_graph",
    "plot_metrics",
    "report",
    "strongest_path",
    "to_networkx",
    "writable",
]
