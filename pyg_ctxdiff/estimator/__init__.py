"""Label propagation as a scikit-learn classifier."""

from pyg_ctxdiff._extras import needs

with needs("scikit-learn"):
    from pyg_ctxdiff.estimator.classifier import ContextDiffusionClassifier

__all__ = ["ContextDiffusionClassifier"]
