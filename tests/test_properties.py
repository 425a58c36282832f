"""Random input to every public entry point gives the reference's result, or a clear error."""

import copy
import traceback
from functools import partial
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from tests import graphs
from tests.contract_cases import CASES
from tests.entry_points import ENTRY_POINTS
from tests.promises.record import public
from tests.test_contract import call, cases, cast, run, sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = st.integers(0, 2**31)


def _poke(value):
    def poke(t):
        t = t.clone(memory_format=torch.contiguous_format)
        t = t if t.is_floating_point() or isinstance(value, int) else t.float()
        t.view(-1)[torch.randint(t.numel(), ())] = value
        return t

    return poke


# The same values in another memory layout.
LAYOUTS = {
    "as it is": lambda t: t,
    "spaced": lambda t: torch.stack([t, t], dim=-1)[..., 0],
    "offset": lambda t: torch.cat([t, t])[len(t) :],
    "column-major": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
}
DAMAGE = {
    **{
        f"holds {v}": _poke(v) for v in (-1, -(2**40), 12, 2**31, 2**62, 1e30, torch.nan, torch.inf)
    },
    **{str(d): partial(Tensor.to, dtype=d) for d in (torch.bool, torch.uint8, torch.int16)},
    **{str(d): partial(Tensor.to, dtype=d) for d in (torch.half, torch.float, torch.cfloat)},
    "a row short": lambda t: t[1:],
    "a column short": lambda t: t[..., 1:],
    "a row more": lambda t: torch.cat([t, t[:1]]),
    "no rows": lambda t: t[:0],
    "no columns": lambda t: t[..., :0],
    "an axis more": lambda t: t[..., None],
    "a leading axis": lambda t: t[None],
    "flat": Tensor.flatten,
    "transposed": lambda t: t.transpose(0, -1),
    "a scalar": lambda t: t.flatten()[0],
    "broadcast": lambda t: t[:1].expand_as(t),
    "zeros": torch.zeros_like,
    "sparse": Tensor.to_sparse,
    "a list": Tensor.tolist,
    "None": lambda t: None,
}


def arrays(result):
    """The numbers in a result."""
    if isinstance(result, Data):
        result = result.to_dict()
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays(part)]
    return [torch.as_tensor(result)] if isinstance(result, Tensor | np.ndarray | float) else []


def assert_finite_or_refused(function, inputs, name, damage):
    """A clear error is one that this library or scikit-learn raises, not torch or NumPy."""
    try:
        result = function(inputs | {name: DAMAGE[damage](inputs[name])})
    except (TypeError, ValueError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        ours = {"pyg_ctxdiff", "sklearn"} & set(Path(origin.filename).parts[-5:])
        if not (ours and origin.line.startswith("raise")):
            raise
    else:
        assert all(array.isfinite().all() for array in arrays(result))


@cases(lambda case: case.equation)
@settings(max_examples=6)
@given(
    seed=SEEDS,
    n=st.integers(10, 24),
    channels=st.sampled_from([3, 4, 17]),
    density=st.integers(0, 4),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_a_layer_equals_its_equation_on_random_graphs(
    case, seed, n, channels, density, dtype, layout
):
    torch.manual_seed(seed)
    edges = to_undirected(torch.cat([graphs.path(n), graphs.random_graph(n, density * n)[0]], 1))
    channels = 3 if case.learned else channels
    inputs = cast(sample(n, edges[:, torch.randperm(edges.size(1))], channels), dtype)
    inputs["y"] = inputs["y"][:, :3]  # The references need a label of each class.
    if case.name == "ConsistentDiffusivity":
        inputs["pos"][:, 1:] = 0  # Off a line, its loss has several minima.
    module, exact = case.make(fuse=True), cast(inputs, torch.float64)
    equation = partial(case.equation, module) if case.learned else case.equation
    expected = equation(*(exact[name] for name in case.inputs.split()))
    inputs = {name: LAYOUTS[layout](value) for name, value in inputs.items()}
    tolerance = 1e-6 if dtype == torch.float64 else 2e-3
    out = call(case, module.to(dtype), inputs)
    assert_close(out, expected.to(dtype), atol=tolerance, rtol=tolerance)


def layer_arguments(case, seed):
    torch.manual_seed(seed)
    names = case.inputs.split() + ["batch"] * case.takes_batch
    module = case.make(fuse=True).float()
    if case.name == "EdgeNormalizedConv":
        module.nn = torch.nn.Identity()  # A user's network has its own errors.
    if case.name == "ConsistentDiffusivity":
        module.max_iter = 5
    inputs = cast(sample(), torch.float32) | {"batch": torch.zeros(12, dtype=torch.long)}

    def function(inputs):
        return run(case, module, **inputs)

    return function, {name: inputs[name] for name in names}


@cases()
@settings(max_examples=15)
@given(seed=SEEDS, damage=st.sampled_from(list(DAMAGE)), data=st.data())
def test_a_layer_survives_damaged_input(case, seed, damage, data):
    function, inputs = layer_arguments(case, seed)
    assert_finite_or_refused(function, inputs, data.draw(st.sampled_from(list(inputs))), damage)


@pytest.fixture(scope="module")
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def arguments(name, seed):
    function, inputs = ENTRY_POINTS[name]
    torch.manual_seed(seed)
    plt.switch_backend("agg")  # It closes the figures.
    return lambda inputs: function(**inputs), inputs()


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("name", ENTRY_POINTS)
@settings(max_examples=4)
@given(seed=SEEDS, layout=st.sampled_from(list(LAYOUTS)[1:]))
def test_a_function_ignores_strides_and_keeps_its_input(name, seed, layout):
    with torch.device("cpu"):
        function, inputs = arguments(name, seed)
        strided = {key: LAYOUTS[layout](value) for key, value in inputs.items()}
        expected = arrays(function(copy.deepcopy(inputs)))
        assert expected
        assert_close(arrays(function(strided)), expected)
        assert_close(strided, inputs, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("name", ENTRY_POINTS)
@settings(max_examples=15)
@given(seed=SEEDS, damage=st.sampled_from(list(DAMAGE)), data=st.data())
def test_a_function_survives_damaged_input(name, seed, damage, data):
    with torch.device("cpu"):
        function, inputs = arguments(name, seed)
        assert_finite_or_refused(function, inputs, data.draw(st.sampled_from(list(inputs))), damage)


@pytest.mark.slow
@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("entry", [*CASES, *ENTRY_POINTS], ids=lambda e: getattr(e, "name", e))
def test_every_damage_to_every_input(entry):
    with torch.device("cpu"):
        function, inputs = (arguments if isinstance(entry, str) else layer_arguments)(entry, 0)
        for name, damage in product(inputs, DAMAGE):
            print(name, damage)
            assert_finite_or_refused(function, inputs, name, damage)
            plt.close("all")


def test_every_public_name_is_tried():
    """`ops` and `acceleration` check no values, and have their own tests. Bases take no input."""
    tried = {*ENTRY_POINTS, *(type(case.make(fuse=True)).__name__ for case in CASES)}
    names = {
        name.split(".")[1]
        for name, _ in public()
        if not name.startswith(("acceleration", "ops", "except"))
    }
    untried = names - {name.split(".")[0] for name in tried}
    bases = {"Diffusivity", "FusedMessagePassing", "Halo"}
    assert untried == {*bases, "ClassModel", "Graph", "PropagationSettings", "ScribbleResult"}
