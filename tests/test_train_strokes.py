"""The script that trains the read-out of ScribbleSegmentation."""

from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_ctxdiff.models.scribbles.readout.network import WEIGHTS


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="it needs torch 2.9")
def test_training_lowers_the_loss(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "benchmarks")
    script, mask = pytest.importorskip("train_strokes"), np.zeros((1, 64, 64), np.uint8)
    mask[:, 20:44, 16:40] = 1
    image = np.random.default_rng(0).integers(100, size=(1, 64, 64, 3)) + 100 * mask[..., None]
    for name in ("weizmann_horses", "bing_huts"):
        np.savez(tmp_path / name, image=image, mask=mask, mask_single=mask, split=[0])
    with torch.device("cpu"):
        photos, network = script.photographs(tmp_path), script.fresh()
        tasks = [script.task(seed, photos) for seed in range(8)]
        before = sum(script.loss_of(network, *task) for task in tasks)
        script.train(network, tasks, steps=25)
        assert sum(script.loss_of(network, *task) for task in tasks) < 0.7 * before
    script.save(network, tmp_path / "weights.npz")
    with np.load(tmp_path / "weights.npz") as new, np.load(WEIGHTS) as shipped:
        assert {key: new[key].shape for key in new} == {key: shipped[key].shape for key in shipped}
