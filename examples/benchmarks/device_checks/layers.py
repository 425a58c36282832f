"""Each layer and model in values and gradients, against `message()` in float64 on the CPU."""

import math
from functools import cache, partial

import torch

from device_checks.bench import BACK_ENDS, Unavailable, switch_off_tf32, use_reference
from device_checks.cases import CASES
from device_checks.samples import sample

# The most that ‖found − expected‖ / ‖expected‖ may be, for most results and for a rough one.
TOLERANCES = {"float32": (1e-4, 0.1), "float64": (1e-9, 1e-5)}

SIZES = {"card": (3000, 40), "cpu": (300, 10), "interpreter": (12, 3)}  # Nodes and channels.


def items(bench):
    switch_off_tf32()
    for dtype in TOLERANCES:
        for route in BACK_ENDS:
            for case in CASES:
                yield f"{case.name}, {route}, {dtype}", partial(check, bench, case, route, dtype)


def check(bench, case, route, dtype):
    bench.use(route)
    if dtype == "float64" and bench.device.type == "mps":
        raise Unavailable("MPS has no float64")
    if dtype == "float32" and route == "Triton" and bench.is_rehearsal:
        raise Unavailable("the interpreter is slow, so it runs the stricter float64 alone")
    size = bench.size(route, **SIZES)
    found = _evaluate(case, *case.build(sample(*size), bench.device, getattr(torch, dtype)))
    expected = _reference(case, size)
    errors = {name: _error(found.get(name), value) for name, value in expected.items()}
    limits = {name: TOLERANCES[dtype][name.split("_")[0] in case.rough] for name in errors}
    wrong = [name for name in errors if not errors[name] <= limits[name]]  # NaN is wrong.
    # JSON has no numbers for infinity and NaN.
    figures = {name: e if math.isfinite(e) else str(e) for name, e in errors.items()}
    return {"status": "wrong", "wrong": wrong, **figures} if wrong else figures


@cache
def _reference(case, size):
    use_reference()
    return _evaluate(case, *case.build(sample(*size), "cpu", torch.float64, fuse=False))


def _evaluate(case, module, inputs):
    with torch.no_grad():  # Some layers have another kernel for this.
        results = {"value_no_grad": case.call(module, *inputs.values())}
    out = results["value"] = case.call(module, *inputs.values())
    if out.requires_grad:
        seeded = torch.Generator().manual_seed(0)
        out.backward(torch.randn(out.shape, generator=seeded).to(out))
    for name, value in inputs.items():
        if torch.is_tensor(value) and value.grad is not None:
            results[f"grad_{name}"] = value.grad
    # As one vector, since a parameter's own gradient may be 0 but for rounding.
    if grads := [p.grad.flatten() for p in module.parameters() if p.grad is not None]:
        results["grad_parameters"] = torch.cat(grads)
    return {name: value.detach().cpu().double() for name, value in results.items()}


def _error(found, expected):
    if found is None or found.shape != expected.shape:
        return math.inf
    return ((found - expected).norm() / expected.norm()).item()
