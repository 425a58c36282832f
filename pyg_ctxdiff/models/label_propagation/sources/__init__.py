"""Sources of evidence: simple methods that each score every class at every row.

A source is a tuple of tensors that `base.Source` describes. To add one, write it, list it here,
and train the read-out again. Scores should be about 1 in size, and larger for a likelier class.
"""

from pyg_ctxdiff.models.label_propagation.sources.base import Source
from pyg_ctxdiff.models.label_propagation.sources.forest import Forest
from pyg_ctxdiff.models.label_propagation.sources.means import ClassMeans
from pyg_ctxdiff.models.label_propagation.sources.regressions import Kernels, Linear, SmoothKernel
from pyg_ctxdiff.models.label_propagation.sources.stack import Stack

# In the order in which they are fitted. Each sees the scores of those before it.
OF_FEATURES: dict[str, type[Source]] = {
    "kernels": Kernels,
    "linear": Linear,
    "smooth": SmoothKernel,
    "forest": Forest,
    "stack": Stack,
    "means": ClassMeans,
}
