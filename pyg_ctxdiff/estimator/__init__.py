"""Label propagation as scikit-learn estimators, with the tools to choose and check labels."""

from pyg_ctxdiff._extras import needs

with needs("scikit-learn"):
    from pyg_ctxdiff.estimator.choosing import choose_rows
    from pyg_ctxdiff.estimator.classifier import ContextDiffusionClassifier
    from pyg_ctxdiff.estimator.folds import LabeledKFold
    from pyg_ctxdiff.estimator.regressor import ContextDiffusionRegressor

__all__ = ["ContextDiffusionClassifier", "ContextDiffusionRegressor", "LabeledKFold", "choose_rows"]
