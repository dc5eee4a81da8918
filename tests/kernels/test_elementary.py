import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastml.kernels import elementary
from fastml.kernels.compiling import kernel
from fastml.kernels.vector import load_clipped, store_clipped, width, zeros

pytestmark = [pytest.mark.every_width, pytest.mark.parametrize("dtype", [np.float32, np.float64])]

NAMES = ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "logistic_loss"]


@kernel
def apply_all(points, out):
    like = zeros(points)
    for i in range(0, len(points), width(like)):
        x = load_clipped(like, points, i)
        store_clipped(out, (0, i), elementary.exp(x))
        store_clipped(out, (1, i), elementary.expm1(x))
        store_clipped(out, (2, i), elementary.log(x))
        store_clipped(out, (3, i), elementary.log1p(x))
        store_clipped(out, (4, i), elementary.sigmoid(x))
        store_clipped(out, (5, i), elementary.tanh(x))
        store_clipped(out, (6, i), elementary.logistic_loss(x, like + 1))


def evaluate(points):
    out = np.empty((len(NAMES), len(points)), points.dtype)
    apply_all(points, out)
    return dict(zip(NAMES, out, strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_within_four_epsilons(name, dtype):
    reach = 0.98 * np.log(np.finfo(dtype).max)
    signed = np.geomspace(1e-20, reach, 20_000) * [[1], [-1]]
    exact, points = {
        "exp": (np.exp, signed),
        "expm1": (np.expm1, signed),
        "log": (np.log, np.exp(signed)),
        "log1p": (np.log1p, np.geomspace(1e-20, 1, 20_000)),
        "sigmoid": (expit, signed),
        "tanh": (np.tanh, signed),
        "logistic_loss": (lambda z: np.logaddexp(0, -z), signed),
    }[name]
    points = points.ravel().astype(dtype)
    assert_allclose(evaluate(points)[name], exact(points.astype(float)), rtol=4 * np.finfo(dtype).eps)


def test_limits(dtype):
    results = evaluate(np.array([-np.inf, -1e30, 0, 1e30, np.inf], dtype))
    assert_array_equal(results["exp"], [0, 0, 1, np.inf, np.inf])
    assert_array_equal(results["sigmoid"], [0, 0, 0.5, 1, 1])
    assert_array_equal(results["tanh"], [-1, -1, 0, 1, 1])


def test_nan_stays_nan(dtype):
    assert np.isnan(list(evaluate(np.array([np.nan], dtype)).values())).all()
