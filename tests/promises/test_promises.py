"""Programs and checkpoints from any release keep working."""

import gzip
import json

import pytest
import torch
from torch.testing import assert_close

from tests.promises.record import FOLDER, SIGNATURES, TRAINABLE, parameters, public

RECORDED = json.loads(SIGNATURES.read_text())


def test_the_public_names_are_the_recorded_ones():
    assert set(dict(public())) == set(RECORDED)


@pytest.mark.parametrize("name", RECORDED)
def test_a_signature_is_the_recorded_one(name):
    """A new parameter is recorded after the others, so it can only be last or keyword-only."""
    now, then = parameters(dict(public())[name]), RECORDED[name]
    assert set(now) == set(then)
    assert [p for p in now if p[0] != "*"] == [p for p in then if p[0] != "*"]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pt.gz")), ids=lambda path: path.name)
def test_a_stored_checkpoint_gives_its_stored_output(path, device):
    with gzip.open(path) as file:
        stored = torch.load(file, map_location=device)
    module = TRAINABLE[path.name.removesuffix(".pt.gz")][0]().eval()
    assert not torch.allclose(module(*stored["in"]), stored["out"], atol=1e-3)
    module.load_state_dict(stored["state"])
    assert_close(module(*stored["in"]), stored["out"], atol=1e-4, rtol=1e-3)
