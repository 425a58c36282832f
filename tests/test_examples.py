"""Each example runs as a user would run it, and does its job."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import torch

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with torch.device("cpu"):
            runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        plt.close("all")
        return capsys.readouterr().out

    return run


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_label_digits(run):
    ours, theirs = percentages(run("label_digits.py", "--draws", 2))
    assert ours < theirs
    assert plt.imread("digits.png").std() > 0


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_docs_run_and_their_links_resolve(page, run):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists()
    with torch.device("cpu"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
