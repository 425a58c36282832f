"""examples/benchmarks/check_device.py, which runs here in a copy of the checkout."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import models, nn

ROOT = Path(__file__).parents[1]
NOT_LAYERS = {"Diffusivity", "FusedMessagePassing"}  # Bases. Results are no modules.

BROKEN_KERNELS = """
_difference_sum, _edge_dot = difference_sum, edge_dot
difference_sum = lambda *inputs: 1.001 * _difference_sum(*inputs)
edge_dot = lambda *inputs: _edge_dot(*inputs).roll(1)  # EdgeNormalizedConv's backward pass has it.
"""
# Modules that the check must not need. PyG itself imports psutil.
NO_EXTRAS = """
import sys
sys.modules |= dict.fromkeys(["common", "matplotlib", "pytest", "sklearn", "triton"])
"""
# It stands in for the worker, whose imports take seconds.
FAULTY_WORKER = """
import os, time

def serve(section, options, pipe):
    if section == "timings":
        os._exit(1)
    names = {"labels": ["hang", "next"], "layers": ["crash", "next"], "counts": ["next"]}
    pipe.send({"machine": {"name": "none"}, "names": names[section]})
    while name := pipe.recv():
        if name == "hang":
            time.sleep(600)
        if name == "crash":
            os._exit(1)
        pipe.send({})
"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/benchmarks")
    with torch.device("cpu"):
        yield lambda name: importlib.import_module(f"device_checks.{name}")


@pytest.fixture
def checkout(tmp_path):
    for folder in ("pyg_ctxdiff", "examples/benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder)
    return tmp_path / "checkout"


def append(path, text):
    path.write_text(path.read_text() + text)


def check(checkout, *options):
    """Run from another folder. Return the exit status, the report, and its results by name."""
    script, folder = checkout / "examples/benchmarks/check_device.py", checkout.parent
    command = [sys.executable, script, "--device=cpu", "--out=out", *options]
    status = subprocess.run(command, cwd=folder, timeout=500).returncode
    report = json.loads((folder / "out/report.json").read_text())
    return status, report, {result["name"]: result for result in report["results"]}


def test_every_layer_and_model_has_a_case(load):
    public = [getattr(module, name) for module in (nn, models) for name in module.__all__]
    modules = {c for c in public if isinstance(c, type) and issubclass(c, torch.nn.Module)}
    cases = load("cases").CASES
    covered = {type(case.make(4, fuse=True)) for case in cases}
    assert {c.__name__ for c in modules - covered} <= NOT_LAYERS
    assert len({case.name for case in cases}) == len(cases)


def test_the_dense_forms_equal_their_layers(load):
    for case in filter(lambda case: case.dense, load("cases").CASES):
        inputs = load("samples").sample(40, 8)
        outputs = (case.step(inputs, "cpu", route)[0]() for route in ("dense", "message()"))
        assert_close(*outputs, msg=lambda text, case=case: f"{case.name}: {text}")


@pytest.mark.slow
def test_it_runs_from_another_folder_with_no_install_and_no_extras(checkout):
    append(checkout / "examples/benchmarks/device_checks/__init__.py", NO_EXTRAS)
    status, report, results = check(checkout, "--only=AnisotropicLaplacian", "--sections=layers")
    assert status == 0
    assert report["finished"]
    assert report["machine"]["checkout"] == str(checkout.resolve())
    assert report["machine"]["torch"] == torch.__version__
    assert report["totals"] == {"ok": 2, "skipped": 2}
    assert results["AnisotropicLaplacian, Triton, float64"]["reason"] == "Triton is not installed"


@pytest.mark.slow
def test_it_catches_a_wrong_value_and_a_wrong_gradient(checkout):
    append(checkout / "pyg_ctxdiff/kernels/portable/__init__.py", BROKEN_KERNELS)
    names = "AnisotropicLaplacian", "EdgeNormalizedConv", "GraphGradient"
    only = [f"{name}, torch, float32" for name in names]
    status, _, results = check(checkout, "--sections=layers", "--only", *only)
    value, gradient, untouched = map(results.get, only)
    assert status == 1
    assert "value" in value["wrong"]
    assert gradient["wrong"] == ["grad_edge_attr"]
    assert untouched["status"] == "ok"


@pytest.mark.slow
def test_an_error_or_a_lack_of_memory_costs_one_item(checkout):
    faults = """
def items(bench):
    def exhaust():
        raise torch.OutOfMemoryError
    return {"error": lambda: 1 / 0, "memory": exhaust, "next": dict}.items()
"""
    append(checkout / "examples/benchmarks/device_checks/counts.py", faults)
    status, _, results = check(checkout, "--sections=counts")
    assert status == 1
    assert [result["status"] for result in results.values()] == ["error", "out of memory", "ok"]
    assert "ZeroDivisionError" in results["error"]["traceback"]


@pytest.mark.slow
def test_a_hang_or_a_crash_costs_no_other_section(checkout):
    (checkout / "examples/benchmarks/device_checks/worker.py").write_text(FAULTY_WORKER)
    status, report, _ = check(checkout, "--minutes=0.25", "--patience=4")
    assert status == 1
    assert report["seconds"] < 15
    assert [(r["section"], r["name"], r["status"]) for r in report["results"]] == [
        ("labels", "hang", "hung"),
        ("labels", "next", "skipped"),  # The hang took the section's time.
        ("layers", "crash", "crashed"),
        ("layers", "next", "ok"),
        ("timings", "the section's start", "crashed"),
        ("counts", "next", "ok"),
    ]


@pytest.mark.slow
def test_it_keeps_to_its_minutes_and_says_what_it_skipped(checkout):
    (checkout / "examples/benchmarks/device_checks/worker.py").write_text(FAULTY_WORKER)
    _, report, results = check(checkout, "--minutes=0.07", "--patience=60", "--sections=labels")
    assert report["seconds"] < 0.07 * 60
    assert [results[name]["status"] for name in ("hang", "next")] == ["skipped", "skipped"]
