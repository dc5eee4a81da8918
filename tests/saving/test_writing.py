"""What `save` refuses, and what becomes of the file that was there."""

import enum
import errno
import os
import stat

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import fastml
from tests.saving.specimens import NUMBERS, THREE, X, specimen

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


class Ridge(fastml.Ridge):
    pass


class OwnFolds(KFold):
    pass


Grade = enum.IntEnum("Grade", "LOW MIDDLE HIGH", start=0)


def changed(name, **attributes):
    model = specimen(name)
    vars(model).update(attributes)
    return model


REFUSALS = [
    (lambda: Ridge().fit(X, NUMBERS), TypeError, "test_writing.Ridge is not one"),
    (lambda: linear_model.Ridge().fit(X, NUMBERS), TypeError, "sklearn.* is not one"),
    (lambda: make_pipeline(specimen("ridge")), TypeError, "Pipeline is not one"),
    (lambda: "model.fastml", TypeError, "builtins.str is not one"),
    (fastml.Ridge, NotFittedError, "not fitted"),
    (lambda: changed("neighbors_sparse", weights=np.exp), TypeError, "parameters.weights is a function"),
    (lambda: changed("tree_cv", cv=OwnFolds()), TypeError, "parameters.cv is .*OwnFolds"),
    (lambda: changed("tree_cv", cv=KFold().split(X)), TypeError, "parameters.cv is .*generator"),
    (
        lambda: changed("ridge", random_state=np.random.RandomState(np.random.PCG64())),
        TypeError,
        "random_state",
    ),
    (
        lambda: changed("logistic_multinomial", classes_=np.fromiter(Grade, object)),
        TypeError,
        "classes.0 is .*Grade",
    ),
    (lambda: changed("ridge", scaler_=2), TypeError, "scaler_.* would be lost"),
    (lambda: changed("ridge", alpha=-1), ValueError, "'alpha' parameter"),
    (lambda: changed("ridge", coef_=np.ones(3)), ValueError, "fitted.coef must be"),
    (
        lambda: fastml.NearestNeighbors().fit(sparse.eye_array(2, 2**27)),
        ValueError,
        "over 67,108,864 columns",
    ),
]


@pytest.fixture
def old_file(tmp_path):
    """It must still be there, whole and alone, after the test."""
    path = tmp_path / "model"
    path.write_bytes(b"the old model")
    yield path
    assert path.read_bytes() == b"the old model"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("make", "error", "words"), REFUSALS, ids=[words for *_, words in REFUSALS])
def test_what_cannot_be_stored_is_refused_by_name(make, error, words, old_file):
    with pytest.raises(error, match=words):
        fastml.save(make(), old_file)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_a_failed_write_leaves_the_old_file(step, failure, old_file, monkeypatch):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(step, fail)
    with pytest.raises(type(failure)):
        fastml.save(specimen("ridge"), old_file)


@on_posix
def test_the_contents_reach_the_disk_before_the_name_and_the_name_before_save_returns(tmp_path, monkeypatch):
    path, flushed = tmp_path / "model", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append((os.fstat(descriptor), path.exists())))
    fastml.save(specimen("ridge"), path)
    (file, was_named_then), (folder, is_named_now) = flushed
    assert (file.st_size, was_named_then) == (path.stat().st_size, False)
    assert (folder.st_ino, is_named_now) == (tmp_path.stat().st_ino, True)


@on_posix
def test_permissions_are_those_of_any_new_file_or_of_the_old_one(tmp_path):
    path, ordinary = tmp_path / ("m" * 255), tmp_path / "ordinary"
    ordinary.touch()
    fastml.save(specimen("ridge"), path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    fastml.save(specimen("tree"), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@on_posix
def test_a_link_goes_on_pointing_at_the_model(tmp_path):
    (tmp_path / "latest").symlink_to("model")
    fastml.save(fastml.C45Classifier().fit(X, THREE), tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert isinstance(fastml.load(tmp_path / "model"), fastml.C45Classifier)


def test_a_read_only_file_is_kept(old_file, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a superuser may write anywhere
    with pytest.raises(PermissionError, match="model is read-only"):
        fastml.save(specimen("ridge"), old_file)


def test_paths_that_cannot_hold_a_model(tmp_path):
    with pytest.raises(OSError, match="not a regular file"):
        fastml.save(specimen("ridge"), tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        fastml.save(specimen("ridge"), tmp_path / "absent" / "model")
    with pytest.raises(FileNotFoundError):
        fastml.load(tmp_path / "absent")
