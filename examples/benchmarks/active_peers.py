"""Other ways to choose rows. Each returns the rows that it has chosen by each of the `budgets`."""

import graphlearning
import numpy as np
from scipy.sparse import csgraph, csr_matrix
from scipy.sparse.linalg import eigsh
from sklearn.cluster import KMeans


def medoids(unit, budgets, seed):
    """The row nearest to each k-means centre."""
    fits = (KMeans(count, n_init=3, random_state=seed).fit(unit) for count in budgets)
    return [np.unique(fit.transform(unit).argmin(0)) for fit in fits]


def graphlearning_choices(graph, y, first, budgets):
    """GraphLearning's active learning, from a `first` label of every class.

    Yields the chosen rows, and the labels that GraphLearning itself finds from them.
    """
    learning, graph = graphlearning.active_learning, csr_matrix(graph, dtype=float)
    # Miller and Calder's method, in 24 batches or one row at a time if that is fewer.
    model = graphlearning.ssl.laplace(graph, reweighting="poisson", tau=1e-3, tol=1e-3)
    learner = learning.active_learner(
        model, learning.unc_sampling, first, y[first], unc_method="unc_2norm"
    )
    found, batch = [], -(-(budgets[-1] - len(first)) // 24)
    for budget in budgets:
        while left := budget - len(learner.labeled_ind):
            rows = learner.select_queries(min(batch, left))
            learner.update(rows, y[rows])
        found.append((learner.labeled_ind, learner.u.argmax(1)))
    yield found

    # V- and Σ-optimality, one row at a time, on 50 eigenvectors or half as many as labels.
    laplacian = csgraph.laplacian(graph, normed=True)
    values, vectors = eigsh(laplacian, max(budgets[-1] // 2, 50), which="SA", tol=1e-4)
    for criterion in (learning.var_opt, learning.sigma_opt):
        rule, rows = criterion(np.diag(1 / (values.clip(min=0) + 1e-6)), vectors), list(first)
        rule.update(rows, None)
        while len(rows) < budgets[-1]:
            free = np.setdiff1d(np.arange(len(y)), rows)
            rows.append(free[rule.compute(None, free).argmax()])
            rule.update(rows[-1:], None)
        chosen = (np.array(rows[:budget]) for budget in budgets)
        yield [(rows, model.fit_predict(rows, y[rows])) for rows in chosen]
