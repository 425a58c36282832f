import re
from collections import Counter
from pathlib import Path

import pytest
import torch

from pyg_ctxdiff.distributed import ShardedLabelPropagation, knn_affinity
from pyg_ctxdiff.models import ContextLabelPropagation


@pytest.mark.slow
def test_three_ranks(torchrun, device):
    """With three cards it runs on NCCL, which leaves a dead rank to torchrun."""
    kind = device.type if torch.cuda.device_count() >= 3 else "cpu"
    output = torchrun(3, Path(__file__).with_name("on_each_rank.py"), kind)
    passed = Counter(re.findall(r"passed:(\w+);", output))  # gloo may print, too.
    assert list(passed.values()).count(3) == 5
    assert passed["a_dead_rank_is_an_error_on_the_others"] == (2 if kind == "cpu" else 0)


def test_a_missing_process_group_is_named():
    with pytest.raises(RuntimeError, match="init_process_group"):
        knn_affinity(torch.rand(4, 2))


@pytest.mark.parametrize("options", [{"method": "paper"}, {"diffusivity": "local_match"}])
def test_models_that_cannot_be_sharded_are_refused(options):
    with pytest.raises(ValueError, match="'model' must have"):
        ShardedLabelPropagation(ContextLabelPropagation(**options))
