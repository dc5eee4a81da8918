"""A fit on a Dask collection gives an ordinary model, unless the model is the collection."""

import pytest

import fastml
from tests.chunking import chunked
from tests.saving.specimens import FRAME, SMALL, THREE, assert_same


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        fastml.LinearRegression(),
        fastml.LogisticRegression(C=float("inf")),
        fastml.MLPClassifier(**SMALL),
        fastml.DecisionTreeClassifier(max_bins=8),
    ],
    ids=lambda model: type(model).__name__,
)
def test_it_is_saved_and_converted_like_any_other(model, tmp_path):
    fastml.save(model.fit(chunked(FRAME), chunked(THREE)), tmp_path / "model")
    assert_same(fastml.load(tmp_path / "model"), model)
    assert model.to_sklearn().predict(FRAME) == pytest.approx(model.predict(FRAME))


def test_neighbours_are_refused_by_name(tmp_path):
    model = fastml.KNeighborsClassifier().fit(chunked(FRAME), chunked(THREE))
    with pytest.raises(TypeError, match=r"KNeighborsClassifier cannot be saved: .*Dask collection"):
        fastml.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"no equivalent in scikit-learn: .*Dask collection"):
        model.to_sklearn()
