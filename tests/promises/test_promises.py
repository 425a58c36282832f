"""Programs and checkpoints from any release keep working."""

import copy
import gzip
import json
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import nn
from pyg_ctxdiff.estimator.stored import VERSION
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.approximate import Neighbors
from pyg_ctxdiff.inspection.reports import Report
from pyg_ctxdiff.nn.diffusion.consistent import MetricFit
from tests.promises.old_defaults import MODULES, Net
from tests.promises.record import FOLDER, SIGNATURES, TRAINABLE, parameters, public
from tests.user_models import LAYERS

RECORDED = json.loads(SIGNATURES.read_text())


def test_the_public_names_are_the_recorded_ones():
    assert set(dict(public())) == set(RECORDED)


@pytest.mark.parametrize("name", RECORDED)
def test_a_signature_is_the_recorded_one(name):
    """A new parameter is recorded after the others, so it can only be last or keyword-only."""
    now, then = parameters(dict(public())[name]), RECORDED[name]
    assert set(now) == set(then)
    assert [p for p in now if p[0] != "*"] == [p for p in then if p[0] != "*"]


def test_results_keep_their_fields():
    assert MetricFit._fields == ("frames", "metrics", "diffusivity")
    assert Neighbors._fields == ("lists", "recall")
    assert {"components", "unreached", "hubs", "cut_edges"} <= set(Report.__dataclass_fields__)
    assert {"edge_index", "num_nodes", "edge_weight"} <= set(Graph.__dataclass_fields__)


PROGRAMS = json.loads((FOLDER / "programs-1.json").read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("page", PROGRAMS)
def test_a_program_from_a_released_manual_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib.pyplot").switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    with torch.device("cpu"):
        exec("\n".join(PROGRAMS[page]), {"__name__": "__main__"})


def estimators(version):
    with gzip.open(FOLDER / f"estimators-{version}.pickle.gz") as file:
        return pickle.load(file)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")  # From another scikit-learn.
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_estimator_predicts_what_it_did(version):
    for model, rows, probabilities, labels in estimators(version):
        rounding = 1e-6 if version < 5 else 1e-4  # The read-out runs in float32.
        np.testing.assert_allclose(model.predict_proba(rows), probabilities, atol=rounding)
        assert model.transduction_.tolist() == labels
        assert model.fit(model.X_, labels).transduction_.tolist() == labels


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_stored_class_names_tags_and_numbers_predict_what_they_did():
    with gzip.open(FOLDER / "other-targets-6.pickle.gz") as file:
        stored = pickle.load(file)
    assert len(stored) == 3
    for model, method, rows, answers, transduction in stored:
        np.testing.assert_allclose(getattr(model, method)(rows), answers, atol=1e-4)
        np.testing.assert_array_equal(model.transduction_, transduction)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_an_estimator_stored_in_the_middle_of_the_loop_goes_on():
    for model, _, _, labels in estimators(3):
        given = np.flatnonzero(np.isfinite(model.label_quality_))
        assert len(given) == 36
        rows = model.suggest(4)
        assert len(set(rows) - set(given)) == 4
        other = model.classes_[model.label_distributions_[rows].argmin(1)]
        model.set_params(distrust=False).update(rows, other)
        assert model.transduction_[rows].tolist() == other.tolist()
        assert np.isfinite(model.label_quality_).sum() == 40
        assert np.mean(model.transduction_ == np.array(labels)) > 0.8


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("version", [1, 2])
def test_an_estimator_stored_without_its_labels_asks_for_a_new_fit(version):
    for model, _, _, labels in estimators(version):
        with pytest.raises(AttributeError, match="which rows had a label; fit it again"):
            model.update([0], labels[:1])
        assert model.transduction_.tolist() == labels


def test_every_trainable_module_has_a_checkpoint():
    layers = (make() for make, _ in LAYERS.values())
    trainable = {type(layer) for layer in layers if list(layer.parameters())}
    assert trainable == {type(make()) for make, _ in TRAINABLE.values()}
    assert {path.name for path in FOLDER.glob("*.pt.gz")} == {f"{name}.pt.gz" for name in TRAINABLE}


@pytest.mark.smoke
@pytest.mark.parametrize("name", TRAINABLE)
def test_a_stored_checkpoint_gives_its_stored_output(name, device):
    with gzip.open(FOLDER / f"{name}.pt.gz") as file:
        stored = torch.load(file, map_location=device)
    module = TRAINABLE[name][0]().eval()
    assert not torch.allclose(module(*stored["in"]), stored["out"], atol=1e-3)
    module.load_state_dict(stored["state"])
    assert_close(module(*stored["in"]), stored["out"], atol=1e-4, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:This plain dictionary")
@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("form", [lambda state: state, dict], ids=["as saved", "plain"])
def test_a_checkpoint_brings_its_defaults_along(name, form, device):
    with gzip.open(FOLDER / "defaults" / f"{name}.pt.gz") as file:
        stored = torch.load(file, map_location=device)
    module, again = (MODULES[name][0]().eval() for _ in range(2))
    new, expected = copy.deepcopy(module.state_dict()), module(*stored["in"])
    module.load_state_dict(form(stored["state"]))
    again.load_state_dict(form(module.state_dict()))
    for loaded in (module, again):
        assert_close(loaded(*stored["in"]), stored["out"], atol=1e-4, rtol=1e-3)
    module.load_state_dict(form(new))
    assert_close(module(*stored["in"]), expected)


@pytest.mark.filterwarnings("ignore:This plain dictionary")
@pytest.mark.parametrize(("form", "strict"), [(lambda state: state, True), (dict, False)])
def test_a_checkpoint_of_other_layers_leaves_the_defaults(form, strict):
    model = Net(nn.ContextDiffusion())
    model.load_state_dict(form(Net(None).state_dict()), strict=strict)
    assert model.layer.diffusivity.relative


@pytest.mark.parametrize(
    ("strict", "taken"), [(True, "takes the defaults of"), (False, "keeps its")]
)
def test_a_dictionary_that_does_not_tell_its_version_is_named(strict, taken):
    model = Net(nn.ContextDiffusion())
    with pytest.warns(UserWarning, match=f"no 'layer._extra_state', so ContextDiffusion {taken}"):
        model.load_state_dict(dict(model.named_parameters()), strict=strict)


def test_checkpoints_can_be_averaged():
    layer, state = nn.TMDLayer(4), nn.TMDLayer(4).state_dict()
    for key, value in layer.state_dict().items():
        state[key] += value
        state[key] /= 2
    layer.load_state_dict(state)
    assert layer.relative


def test_a_checkpoint_from_a_later_version_is_refused():
    with pytest.raises(ValueError, match="later version"):
        nn.ContextDiffusion().load_state_dict({"_extra_state": torch.tensor(99)})


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_an_estimator_stored_with_the_option_cosine_has_that_metric():
    with gzip.open(FOLDER / "defaults" / "cosine.pickle.gz") as file:
        model, rows, probabilities, labels, unfitted = pickle.load(file)
    np.testing.assert_allclose(model.predict_proba(rows), probabilities, atol=1e-6)
    assert model.transduction_.tolist() == labels
    assert model.get_params() == unfitted.get_params()
    assert unfitted.fit(model.X_, labels).metric_ == "cosine"
