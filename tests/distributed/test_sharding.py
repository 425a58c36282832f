from collections import Counter
from pathlib import Path

import pytest
import torch

from pyg_ctxdiff.distributed import ShardedLabelPropagation, knn_affinity
from pyg_ctxdiff.models import ContextLabelPropagation


def test_three_ranks(torchrun):
    passed = Counter(torchrun(3, Path(__file__).with_name("on_each_rank.py")).split())
    assert sorted(passed.values()) == [2, 3, 3, 3, 3]


def test_a_missing_process_group_is_named():
    with pytest.raises(RuntimeError, match="init_process_group"):
        knn_affinity(torch.rand(4, 2))


@pytest.mark.parametrize("options", [{"method": "paper"}, {"diffusivity": "local_match"}])
def test_models_that_cannot_be_sharded_are_refused(options):
    with pytest.raises(ValueError, match="'model' must have"):
        ShardedLabelPropagation(ContextLabelPropagation(**options))
