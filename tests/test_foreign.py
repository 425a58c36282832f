"""The private names of other libraries that we rest on still mean what we take them to."""

import platform
import threading

import numba
import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import SimpleConv

from pyg_ctxdiff import _foreign


def test_transforms_are_seen():
    seen = []

    def note(x):
        seen.append(_foreign.is_transformed())
        return x.sum()

    x = torch.ones(2)
    note(x), torch.func.grad(note)(x), torch.func.vmap(note)(x[None])
    with torch.autograd.forward_ad.dual_level():
        note(x)
    assert seen == [False, True, True, True]


@pytest.mark.parametrize("when", ["forward_pre", "forward"])
@pytest.mark.parametrize("step", ["", "propagate_", "message_", "aggregate_", "edge_update_"])
def test_hooks_are_seen(step, when):
    layer, has = SimpleConv(), _foreign.has_message_hooks if step else _foreign.has_forward_hooks
    handle = getattr(layer, f"register_{step}{when}_hook")(print)
    assert has(layer)
    handle.remove()
    assert not has(layer)


@pytest.mark.parametrize(("sigmoid", "expected"), [(True, 0.5), (False, 0)])
def test_the_edge_mask(sigmoid, expected):
    layer = SimpleConv()
    set_masks(layer, torch.zeros(1), torch.tensor([[0], [1]]), sigmoid)
    assert _foreign.edge_mask(layer).tolist() == [expected]


def test_a_batch_splits_new_attributes():
    parts = [
        Data(torch.ones(n, 1), torch.zeros(2, e, dtype=torch.long)) for n, e in [(1, 3), (2, 1)]
    ]
    batch = Batch.from_data_list(parts)
    batch.a, batch.b = torch.arange(3), torch.arange(4)
    _foreign.split_like(batch, {"a": "ptr", "b": "edge_index"})
    found = [(part.a.tolist(), part.b.tolist()) for part in batch.to_data_list()]
    assert found == [([0], [0, 1, 2]), ([1, 2], [3])]


@pytest.mark.skipif(platform.system() != "Linux", reason="GNU's OpenMP is on Linux")
def test_torchs_own_threads_run_a_function():
    threads = []
    _foreign.openmp_team()(lambda: threads.append(threading.get_ident()), 2)
    assert len(set(threads)) == len(threads) > 0
    assert threading.get_ident() in threads


def test_a_kernel_without_numbas_runtime_cannot_allocate():
    kernel = numba.njit(**_foreign.WITHOUT_NUMBA_RUNTIME)
    assert kernel(lambda x: x[1])(np.arange(2)) == 1
    with pytest.raises(Exception, match="NRT"):
        kernel(lambda: np.empty(2)[0])()


def test_a_kernel_without_entry_points_serves_other_kernels():
    inner = numba.njit(**_foreign.WITHOUT_C_ENTRY, **_foreign.WITHOUT_PYTHON_ENTRY)(lambda x: x + 1)
    assert numba.njit(lambda x: inner(x))(1) == 2
    assert "cfunc" not in (code := inner.inspect_llvm(inner.signatures[0]))
    assert "cpython" not in code


@pytest.mark.parametrize("batched", [False, True])
def test_batched_gradients_are_seen(batched):
    x, seen = torch.ones(2, requires_grad=True), []
    (y := x * 2).register_hook(lambda grad: seen.append(_foreign.is_batched(grad)))
    torch.autograd.grad(y, x, torch.eye(2) if batched else torch.ones(2), is_grads_batched=batched)
    assert seen == [batched]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("plain", [False, True])
def test_the_kind_of_a_load_is_seen(plain, strict):
    model, seen = torch.nn.Sequential(torch.nn.Identity()), []
    model[0].register_load_state_dict_pre_hook(lambda *_: seen.append(_foreign.how_it_loads()))
    model.load_state_dict({} if plain else model.state_dict(), strict=strict)
    assert seen == [(not plain, strict)]


def test_exporting_is_told_from_compiling():
    class Probe(torch.nn.Module):
        def forward(self, x):
            return x + int(_foreign.is_exported())

    zero = torch.zeros(())
    assert Probe()(zero) == 0
    assert torch.compile(Probe(), fullgraph=True, backend="eager")(zero) == 0
    for strict in (False, True):
        assert torch.export.export(Probe(), (zero,), strict=strict).module()(zero) == 1
