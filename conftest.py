import os
import re
from importlib.util import find_spec

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in two processes.

import pytest
import torch

if not torch.cuda.is_available():  # Triton reads this as it is imported, which PyG sets off.
    os.environ["TRITON_INTERPRET"] = "1"

EXTRAS = ("PIL", "faiss", "matplotlib", "pandas", "skimage", "sklearn")
collect_ignore = [] if find_spec("sklearn") else ["pyg_ctxdiff/estimator"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the torch device to test on, such as cuda")


def pytest_configure(config):
    """A warning of ours fails a test that does not expect it."""
    from pyg_ctxdiff import exceptions

    for name in exceptions.__all__:
        config.addinivalue_line("filterwarnings", f"error::pyg_ctxdiff.exceptions.{name}")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_an_extra_is_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_an_extra_is_missing((yield), item)


def skip_if_an_extra_is_missing(report, node):
    """It reads the report's text, which also covers doctests and child processes."""
    if report.failed:
        for name in re.findall(r"No module named '(\w+)", report.longreprtext + report.capstderr):
            if name in EXTRAS and find_spec(name) is None:
                report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {name}")
    return report
