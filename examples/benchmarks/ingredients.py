"""What each diffusivity buys, in our iteration and in the paper's."""

import warnings
from functools import partial
from statistics import geometric_mean

import common

from pyg_ctxdiff.models import ContextLabelPropagation


def error(model, graph, y, draws):
    return common.mean_error(lambda given: model.predict(y, graph[0], given, graph[1]), y, draws)


def tuned(diffusivity, graph, y, draws, **options):
    """The paper's iteration, with the number of steps that is best on two other draws."""
    models = (
        ContextLabelPropagation(diffusivity, method="paper", num_steps=steps, **options)
        for steps in (20, 30, 45, 70, 100, 150)
    )
    others = common.draws(y, len(draws[0]) // len(y.unique()), 2, first=1000)
    return error(min(models, key=lambda model: error(model, graph, y, others)), graph, y, draws)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=["poisson", "paper"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks, rows = list(common.image_tasks(args.data)), {}
    if args.only != "paper":
        for name in (None, "plain", "smooth", "local_match"):
            rows[f"Ours, {name or 'isotropic'}"] = partial(
                error, ContextLabelPropagation(name, settings=common.FLOW_ALONE)
            )
    if args.only != "poisson":
        rows["Paper's, isotropic"] = partial(tuned, None)
        rows["Paper's, plain"] = partial(tuned, "plain")
        rows["Paper's, smooth"] = partial(tuned, "smooth")
    common.header("Error, %", *(task[0] for task in tasks), "Geometric mean")
    for title, measure in rows.items():
        errors = [measure(*task[1:]) for task in tasks]
        common.row(title, *errors, geometric_mean(errors))


if __name__ == "__main__":
    main()
