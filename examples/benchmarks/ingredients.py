"""What each diffusivity buys, in our iteration and in the paper's."""

import warnings
from statistics import geometric_mean

import common

from pyg_ctxdiff.models import ContextLabelPropagation


def error(model, graph, y, draws):
    return common.mean_error(lambda given: model.predict(y, graph[0], given, graph[1]), y, draws)


def main():
    args = common.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    tasks = list(common.image_tasks(args.data))
    common.header("Error, %", *(task[0] for task in tasks), "Geometric mean")
    for method in ("poisson", "paper"):
        for diffusivity in (None, "plain", "smooth", "local_match"):
            model = ContextLabelPropagation(diffusivity, method=method)
            errors = [error(model, *task[1:]) for task in tasks]
            common.row(f"{method}, {diffusivity or 'isotropic'}", *errors, geometric_mean(errors))


if __name__ == "__main__":
    main()
