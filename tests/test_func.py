"""`torch.func` and forward-mode differentiation give what ordinary autograd does."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from tests.test_contract import call, cases, sample

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def function_of_first(case):
    inputs, module, name = sample(), case.make(fuse=True), case.inputs.split()[0]
    return lambda value: call(case, module, inputs | {name: value}), inputs[name]


@cases(lambda case: case.static or case.name == "PoissonPropagation")
def test_gradients_and_tangents(case):
    function, x = function_of_first(case)
    leaf, tangent = x.clone().requires_grad_(), torch.randn_like(x)
    out = function(leaf)
    (expected,) = torch.autograd.grad(out.square().sum(), leaf)
    assert_close(torch.func.grad(lambda x: function(x).square().sum())(x), expected)

    differences = (function(x + 1e-6 * tangent) - function(x - 1e-6 * tangent)) / 2e-6
    assert_close(torch.func.jvp(function, (x,), (tangent,)), (out, differences), atol=1e-4, rtol=0)
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent)))
    assert_close(dual.tangent, differences, atol=1e-4, rtol=0)


@cases(lambda case: case.static and not case.image)
def test_vmap(case):
    function, x = function_of_first(case)
    stack = torch.stack([x, x / 2, x / 3])
    assert_close(torch.func.vmap(function)(stack), torch.stack(list(map(function, stack))))
    stack[2, 5] = torch.nan
    with pytest.raises(ValueError, match="in row 5"):
        torch.func.vmap(function)(stack)
