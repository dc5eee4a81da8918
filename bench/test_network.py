"""Networks: back-propagation beside the reference, and fits and predictions across widths and inputs."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import sparse

from bench.data import blobs, words
from bench.workload import estimator
from fastml import reference
from fastml.neural_network.starting import random_weights

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LIBRARIES = {"fastml": "fastml", "scikit-learn": "sklearn.neural_network"}
TABLES = {
    "100 x 10": partial(blobs, 100, 10, np.float64),
    "20k x 50": partial(blobs, 20_000, 50),
    "sparse 2k x 20k": partial(words, 2000, 20_000, 60),
}
table = cache(lambda name: TABLES[name]())


def classifier(contender, **parameters):
    return estimator(f"{LIBRARIES[contender]}.MLPClassifier", random_state=0, **parameters)


@pytest.mark.benchmark(group="network: back-propagation, 10 full-batch steps, 10k x 50, (64,) sigmoids")
@pytest.mark.parametrize("contender", [*LIBRARIES, "reference"])
def test_back_propagation(benchmark, contender):
    X, y = blobs(10_000, 50, np.float64)
    start = reference.Network(*random_weights((50, 64, 1), "logistic", np.random.RandomState(0)))
    textbook = partial(reference.train_network, start, X, y[:, None], 0.5, 10)
    if contender == "reference":
        weights = benchmark(textbook).weights
    else:
        steps = {"solver": "sgd", "learning_rate_init": 0.5, "momentum": 0, "alpha": 0, "batch_size": len(X)}
        model = classifier(
            contender, hidden_layer_sizes=64, activation="logistic", max_iter=10, shuffle=False, **steps
        )
        weights = benchmark(model.fit(X, y).fit, X, y).coefs_
    np.testing.assert_allclose(weights[0], textbook().weights[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("contender", LIBRARIES)
@pytest.mark.parametrize(
    ("name", "hidden"),
    [*((name, (100,)) for name in TABLES), *(("20k x 50", (size, size)) for size in (7, 33, 150, 1024))],
    ids=str,
)
def test_fit(benchmark, contender, name, hidden):
    X, y = table(name)
    epochs = 100 if X.shape[0] == 100 else 1
    benchmark.group = f"network: fit, {name}, {hidden}, {epochs} epochs"
    model = classifier(contender, hidden_layer_sizes=hidden, max_iter=epochs)
    assert benchmark.pedantic(model.fit, (X, y), rounds=3, warmup_rounds=1).loss_ < np.log(2) * 1.5


@pytest.mark.parametrize("contender", LIBRARIES)
@pytest.mark.parametrize("n_rows", [1, 20_000])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array], ids=["C", "F", "sparse"])
def test_predict_proba(benchmark, contender, n_rows, form):
    benchmark.group = f"network: predict_proba, {n_rows} x 50, {form.__name__}"
    X, y = table("20k x 50")
    model = classifier(contender, max_iter=1).fit(X, y)
    expected = model.predict_proba(form(X))[:n_rows]
    np.testing.assert_allclose(benchmark(model.predict_proba, form(X[:n_rows])), expected, atol=1e-6)


@pytest.mark.parametrize("contender", [*LIBRARIES, "reading the weights"])
def test_one_wide_row(benchmark, contender):
    """The weights outgrow a core's own cache, so the time to read them once is the floor."""
    benchmark.group = "network: predict, 1 x 2000"
    X, y = blobs(100, 2000, np.float64)
    model = classifier(contender if contender in LIBRARIES else "fastml", max_iter=1).fit(X, y)
    if contender in LIBRARIES:
        assert benchmark(model.predict, X[:1]) == model.predict(X)[0]
    else:
        assert benchmark(model.coefs_[0].max) > 0


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("width", [7, 33, 64, 150, 1024])
def test_arithmetic_rate(benchmark, width, n_jobs):
    """Two hidden layers as wide as the input. Only the products that the mathematics needs are counted."""
    n_rows, rng = 200 * min(500, 4 + 2_000_000 // width**2), np.random.default_rng(0)
    X = rng.standard_normal((n_rows, width), np.float32)
    benchmark.group = f"network: width {width}"
    model = classifier("fastml", hidden_layer_sizes=(width, width), max_iter=4, n_jobs=n_jobs)
    assert benchmark.pedantic(model.fit, (X, X[:, 0] > 0), rounds=3, warmup_rounds=1).loss_ < np.log(2)
    products = model.t_ * (5 * width**2 + 3 * width)
    print(f"\nwidth {width}, {n_jobs} thread(s): {2e-9 * products / benchmark.stats['min']:.0f} GFLOP/s")
