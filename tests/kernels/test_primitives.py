import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_ctxdiff import kernels
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import portable
from tests import graphs
from tests import reference as ref


def best_match_sum(edges, x):
    member = ref.closed_neighborhoods(edges, x)
    best = (torch.exp(-ref.sqdist(x))[:, None] * member[None]).amax(2)
    return ref.on_edges(member @ best, edges)


# name: (a node matrix or an edge vector for each input, the equation)
OPS = {
    "neighbor_sum": ("ne", lambda e, n, x, w: ref.dense(e, w, n) @ x),
    "difference_sum": (
        "ne",
        lambda e, n, x, w: (ref.dense(e, w, n)[:, :, None] * (x[:, None] - x)).sum(1),
    ),
    "edge_dot": ("nn", lambda e, n, a, b: ref.on_edges(a @ b.T, e)),
    "edge_sqdist": ("n", lambda e, n, x: ref.on_edges(ref.sqdist(x), e)),
    "edge_sum": ("e", lambda e, n, w: ref.dense(e, w, n).sum(1)),
    "common_neighbor_sum": (
        "ee",
        lambda e, n, a, b: ref.on_edges(ref.dense(e, a, n) @ ref.dense(e, b, n).T, e),
    ),
    "best_match_sum": ("n", lambda e, n, x: best_match_sum(e, x)),
}
TWO_HOP = ("common_neighbor_sum", "best_match_sum")


def problem(name, n, num_edges, channels, dtype=torch.float64):
    if name in TWO_HOP:
        edges = graphs.random_graph(n, num_edges)[0]
    else:
        edges = torch.randint(n, (2, num_edges))  # With one-way edges, loops and repeats.
    # Transposed, so that the kernels get strided input.
    inputs = [
        torch.randn(channels, n).T / max(channels, 1) ** 0.5
        if kind == "n"
        else torch.randn(edges.size(1), 2)[:, 0]
        for kind in OPS[name][0]
    ]
    return edges, prepare(edges, n)._csr, [t.to(dtype).requires_grad_() for t in inputs]


@pytest.mark.parametrize("name", OPS)
@given(
    n=st.integers(1, 20),
    num_edges=st.integers(0, 80),
    channels=st.sampled_from([0, 1, 3, 16, 17, 70]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_values_and_gradients(name, backend, monkeypatch, n, num_edges, channels, dtype, threaded):
    monkeypatch.setattr(portable.edges, "CHUNK", 1 << 11)
    edges, csr, inputs = problem(name, n, num_edges, channels, dtype)
    out = getattr(kernels, name)(*inputs, *csr)
    expected = OPS[name][1](edges, n, *(t.double() for t in inputs)).to(dtype)
    tolerance = {"atol": 1e-4, "rtol": 1e-4} if dtype == torch.float32 else {}
    assert_close(out, expected, **tolerance)
    grad = torch.randn_like(out)
    assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)), **tolerance)


@pytest.mark.parametrize("name", OPS)
def test_opcheck(name, backend):
    _, csr, inputs = problem(name, 8, 20, 3)
    results = torch.library.opcheck(getattr(kernels, name), (*inputs, *csr))
    assert set(results.values()) == {"SUCCESS"}


def test_the_maximum_and_its_opcheck(backend):
    edges, csr, (w,) = problem("edge_sum", 12, 10, 1)
    w = w.detach()
    expected = w.new_full((12,), -torch.inf).scatter_reduce(0, edges[1], w, "amax")
    assert torch.equal(kernels.edge_max(w, *csr), expected)
    assert set(torch.library.opcheck(kernels.edge_max, (w, *csr)).values()) == {"SUCCESS"}


def test_opcheck_of_the_sort(backend):
    results = torch.library.opcheck(kernels.sort_edges, (torch.randint(8, (20, 2)).T, 8, True))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [name for name in OPS if name != "best_match_sum"])
def test_second_derivatives(name):
    _, csr, inputs = problem(name, 5, 10, 2)

    def function(*values):
        return getattr(kernels, name)(*values, *csr).square()

    assert torch.autograd.gradgradcheck(function, inputs, nondet_tol=1e-12)


def test_differences_survive_an_offset(backend):
    edges, csr, (x, w) = problem("difference_sum", 30, 200, 4, torch.float32)
    x = x.detach() + 4096
    out = kernels.difference_sum(x, w, *csr)
    expected = OPS["difference_sum"][1](edges, 30, x.double(), w.double()).float()
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.sum(), w) for t in (out, expected)))


def test_common_neighbors_of_a_huge_hub(backend):
    """Walking the hub's list once per leaf would take 10¹¹ steps."""
    edges = torch.cat([graphs.star(300_000), torch.tensor([[1, 2], [2, 1]])], dim=1)
    ones = torch.ones(edges.size(1))
    count = kernels.common_neighbor_sum(ones, ones, *prepare(edges, 300_001)._csr)
    assert torch.equal(count, (edges <= 2).all(0).float())
