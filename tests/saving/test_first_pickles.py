"""What fastml 0.1.0 pickled opens in this release, and answers as it did then."""

import json
import pickle
from pathlib import Path

import joblib
import pytest
from sklearn.base import clone

import fastml
from tests.saving.specimens import RECIPES, ROUTE_RECIPES, TWO, X, assert_answers, specimen

FOLDER = Path(__file__).with_name("released") / "pickles_0.1.0"
EXPECTED = json.loads((FOLDER / "answers.json").read_text(encoding="utf-8"))


def unpickled():
    return pickle.loads((FOLDER / "models.pickle").read_bytes())


@pytest.fixture(scope="module")
def opened():
    return unpickled(), joblib.load(FOLDER / "models.joblib", mmap_mode="r")


@pytest.mark.parametrize("name", EXPECTED)
def test_an_old_pickle_answers_as_it_did_and_can_be_saved(name, opened, tmp_path):
    recipe = (RECIPES | ROUTE_RECIPES)[name]
    for models in opened:
        fastml.save(models[name], tmp_path / "model")
        assert_answers(fastml.load(tmp_path / "model"), recipe, EXPECTED[name])
        assert_answers(models[name], recipe, EXPECTED[name])
        assert clone(models[name]).get_params().keys() == recipe.model.get_params().keys()


def test_an_unfitted_model_gains_the_newer_parameters():
    assert (
        unpickled()["unfitted"].fit(X, TWO).get_params()
        == fastml.DecisionTreeClassifier(max_depth=2).get_params()
    )


def test_only_an_old_tree_cannot_be_converted():
    models = unpickled()
    assert models["screen"].to_sklearn().n_samples_fit_ == len(X)
    with pytest.raises(ValueError, match=r"0\.1\.0 did not record"):
        models["tree_regressor"].to_sklearn()


def test_a_pickle_from_any_other_release_warns(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastml.base.__version__", "9.9")
        pickled = pickle.dumps(specimen("ridge"))
    with pytest.warns(UserWarning, match=r"pickled by fastml 9\.9.*fastml\.save"):
        pickle.loads(pickled)
