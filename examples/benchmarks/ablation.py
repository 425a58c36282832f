"""The suite without each source of evidence in turn. The read-out is not trained again."""

import warnings

import catalog
import common
import suite
from training.examples import without

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.models.label_propagation.sources import OF_FEATURES


def isotropic():
    return ContextDiffusionClassifier(diffusivity=None)


def results(case):
    found = {"Nothing": suite.run(case), "The flow's diffusivity": suite.run(case, isotropic)}
    for name in ("flow", "walks", *OF_FEATURES):
        with without(name):
            found[name.capitalize()] = suite.run(case)
    return found


if __name__ == "__main__":
    parser = common.parser(__doc__)
    held_out = [name for group in catalog.HELD_OUT.values() for name in group]
    parser.add_argument("--sets", nargs="+", default=held_out, help="names from catalog.py")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = [results(case) for case in suite.cases(args.data, args.sets, draws=1, most=1500)]
    ratios = {key: suite.score([run[key] for run in runs]).iloc[:, 0] for key in runs[0]}
    common.header("Error / the best peer's, without", *ratios["Nothing"].index)
    for key, row in ratios.items():
        common.row(key, *row, digits=3)
