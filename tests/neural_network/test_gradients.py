"""The kernels against finite differences, the reference, and scikit-learn's steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import neural_network as theirs

from fastml import neural_network as ours
from fastml import reference
from fastml.kernels.network.activations import ACTIVATIONS, Dropout
from fastml.kernels.processor import TILE_VECTORS
from fastml.kernels.tile import lane_count
from fastml.neural_network.lbfgs import loss_and_gradient
from fastml.neural_network.packing import Model
from fastml.neural_network.reading import read_source
from fastml.neural_network.request import Given
from fastml.neural_network.starting import random_weights
from fastml.neural_network.tasks import Numbers
from fastml.neural_network.trainer import Trainer
from tests.neural_network.problems import fit, flat, problem

KINDS = {"softmax": "classes", "logistic": "labels", "identity": "numbers", "exp": "counts"}


def finite_differences(loss, arrays, step=1e-6):
    slopes = []
    for array in arrays:
        for index in np.ndindex(array.shape):
            middle, ends = array[index], []
            for end in (middle + step, middle - step):
                array[index] = end
                ends.append(loss())
            array[index] = middle
            slopes.append((ends[0] - ends[1]) / (2 * step))
    return slopes


def test_reference_gradient_matches_finite_differences():
    X, Y = problem("labels")
    network = reference.Network(*random_weights((5, 3, 2, 4), "tanh", np.random.RandomState(0)))
    slopes = finite_differences(
        lambda: reference.network_loss(network, X, Y), network.weights + network.biases
    )
    gradient = reference.network_gradient(network, X, Y)
    assert_allclose(np.concatenate([*map(np.ravel, gradient.weights), *gradient.biases]), slopes, atol=1e-8)


@pytest.mark.every_width
@pytest.mark.parametrize("keep", [1.0, 0.7])
@pytest.mark.parametrize("link", KINDS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradient_matches_finite_differences(activation, link, keep, rng):
    X, y = problem(KINDS[link], n_rows=13)
    source = read_source(Given(X, y, rng.random(13)), "numbers", threads=1)
    course = source.course(Numbers(y.size // 13, "identity"), X.dtype, class_weight=None)
    weights = random_weights((5, 3, 4, 1 if link == "exp" else 4), activation, np.random.RandomState(0))

    def evaluate():
        trainer = Trainer(Model(weights, activation, link), [], course, 13, threads=1, in_bfloat16=False)
        loss, gradient = loss_and_gradient(trainer, 0.3, Dropout(keep, 7))
        return loss, trainer.layout.unpack(gradient)

    coefs, intercepts = evaluate()[1]
    slopes = finite_differences(lambda: evaluate()[0], weights.coefs + weights.intercepts)
    assert_allclose(np.concatenate([*map(np.ravel, coefs), *intercepts]), slopes, atol=1e-8)


@pytest.mark.every_width
@pytest.mark.parametrize("n_rows", [1, 5, 6, 7, 61, 2100])
def test_follows_the_reference_step_for_step(n_rows):
    lanes = lane_count(np.float64)
    tile = TILE_VECTORS * lanes
    for n_columns, hidden in [
        (1, ()),
        (5, (1,)),
        (6, (lanes + 1, tile)),
        (tile + 1, (tile + 1, 3 * lanes, tile - 1)),
    ]:
        X, Y = problem("labels", n_rows, n_columns)
        start = random_weights((n_columns, *hidden, 4), "tanh", np.random.RandomState(0))
        expected = reference.train_network(reference.Network(*start), X, Y, rate=0.5, epochs=3)
        model = textbook_network(hidden, n_rows, epochs=3)
        fit(model, X, Y, coefs_init=start.coefs, intercepts_init=start.intercepts)
        for found, wanted in zip(
            model.coefs_ + model.intercepts_, expected.weights + expected.biases, strict=True
        ):
            assert_allclose(found, wanted, rtol=0, atol=1e-13)
        assert_allclose(model.predict_proba(X), reference.predict_network(expected, X), rtol=1e-12)
        assert_allclose(
            model.loss_curve_[0], reference.network_loss(reference.Network(*start), X, Y), rtol=1e-13
        )


def textbook_network(hidden, n_rows, epochs):
    settings = {"solver": "sgd", "learning_rate_init": 0.5, "momentum": 0, "alpha": 0, "max_iter": epochs}
    return ours.MLPClassifier(hidden, "logistic", output_activation="logistic", batch_size=n_rows, **settings)


@pytest.mark.parametrize(("kind", "n_classes"), [("binary", 2), ("classes", 4)])
def test_each_class_gets_a_sigmoid(kind, n_classes):
    X, y = problem(kind)
    start = random_weights((5, 3, n_classes), "tanh", np.random.RandomState(0))
    expected = reference.train_network(reference.Network(*start), X, np.eye(n_classes)[y * 1], 0.5, 20)
    model = fit(
        textbook_network(3, len(X), 20), X, y, coefs_init=start.coefs, intercepts_init=start.intercepts
    )
    outputs = reference.predict_network(expected, X)
    assert_allclose(model.predict_proba(X), outputs / outputs.sum(axis=1, keepdims=True), rtol=1e-12)
    assert (model.predict(X) == outputs.argmax(axis=1)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("binary", {}),
        ("classes", {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "alpha": 0.5}),
        ("labels", {"solver": "sgd", "activation": "logistic"}),
        ("number", {"solver": "sgd", "nesterovs_momentum": False, "activation": "identity"}),
        ("number", {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2}),
        (
            "number",
            {"solver": "sgd", "learning_rate": "adaptive", "tol": 10, "n_iter_no_change": 1, "max_iter": 50},
        ),
        ("numbers", {"tol": 0.01, "n_iter_no_change": 1, "max_iter": 50}),
        ("counts", {"loss": "poisson", "batch_size": 700}),
        ("classes", {"solver": "lbfgs"}),
    ],
)
def test_takes_the_steps_that_scikit_learn_takes(kind, settings, form, rng):
    X, y = problem(kind, n_rows=750, n_columns=40)
    X, weights = form(X * (X > 0.5)), rng.random(750) * 3
    name = "MLPRegressor" if kind in ("number", "numbers", "counts") else "MLPClassifier"
    settings = {"hidden_layer_sizes": (70, 9), "shuffle": False, "random_state": 0, "max_iter": 4, **settings}
    found, wanted = (fit(getattr(module, name)(**settings), X, y, weights) for module in (ours, theirs))
    assert_allclose(flat(found), flat(wanted), rtol=0, atol=1e-10)
    assert_allclose(found.predict(X), wanted.predict(X), rtol=0, atol=1e-9)
    assert_allclose(found.loss_, wanted.loss_, rtol=1e-10)
    assert (found.n_iter_, found.t_) == (wanted.n_iter_, wanted.t_)


@pytest.mark.every_width
def test_float32_stays_close_to_float64():
    X, y = problem("classes", n_rows=300, n_columns=19)
    single, double = (
        fit(
            ours.MLPClassifier((33, 70), "tanh", solver="sgd", max_iter=5, random_state=0), X.astype(dtype), y
        )
        for dtype in (np.float32, np.float64)
    )
    assert single.coefs_[0].dtype == single.predict_proba(X.astype(np.float32)).dtype == np.float32
    assert_allclose(flat(single), flat(double), rtol=0, atol=1e-6)
