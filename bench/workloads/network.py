"""Networks: Adam, ReLU, float32 and scaled input, judged by the error on the training rows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.preprocessing import scale

from bench import data
from bench.workload import Contender, Workload, fitting

ACCURACY_SPREAD = 0.02  # between seeds, after so few epochs


def scaled_table(name: str) -> data.Problem:
    X, y = data.table(name, np.float64)
    return scale(X).astype(np.float32), np.unique(y, return_inverse=True)[1]


def scaled_fashion() -> data.Problem:
    X, y = data.fashion()
    return X / 255, y


def error_rate(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return np.mean(model.predict(X) != y)


def jax_training(hidden: tuple[int, ...], batch_size: int, epochs: int) -> Contender:
    """Each epoch is one compiled scan over shuffled batches. The few rows left over are dropped."""

    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
        import jax
        import optax

        adam, used = optax.adam(1e-3), len(X) - len(X) % batch_size

        def scores(layers: list, rows: Any) -> Any:
            for weights, biases in layers[:-1]:
                rows = jax.nn.relu(rows @ weights + biases)
            return rows @ layers[-1][0] + layers[-1][1]

        def loss(layers: list, rows: Any, labels: Any) -> Any:
            penalty = 0.5e-4 * sum((weights**2).sum() for weights, _ in layers) / batch_size
            return (
                optax.softmax_cross_entropy_with_integer_labels(scores(layers, rows), labels).mean() + penalty
            )

        @jax.jit
        def epoch(state: tuple, rows: Any, labels: Any, batches: Any) -> tuple:
            def step(state: tuple, batch: Any) -> tuple:
                changes, moments = adam.update(jax.grad(loss)(state[0], rows[batch], labels[batch]), state[1])
                return (optax.apply_updates(state[0], changes), moments), None

            return jax.lax.scan(step, state, batches)[0]

        class Model:
            def fit(self) -> "Model":
                rng, layers = np.random.default_rng(0), []
                for shape in pairwise([X.shape[1], *hidden, y.max() + 1]):
                    drawn = rng.uniform(-1, 1, (shape[0] + 1, shape[1])) * np.sqrt(6 / sum(shape))
                    layers.append((jax.numpy.float32(drawn[1:]), jax.numpy.float32(drawn[0])))
                state, on_device = (layers, adam.init(layers)), jax.device_put((X, y))
                for _ in range(epochs):
                    state = epoch(state, *on_device, rng.permutation(len(X))[:used].reshape(-1, batch_size))
                self.layers = jax.block_until_ready(state[0])
                return self

            def predict(self, rows: np.ndarray) -> np.ndarray:
                return np.argmax(scores(self.layers, rows), axis=1)

        return Model().fit

    return prepare


def training(
    name: str,
    load: Callable,
    hidden: tuple[int, ...],
    batch_size: int,
    epochs: int,
    target: float,
    **ours: Any,
) -> Workload:
    shared = {"hidden_layer_sizes": hidden, "batch_size": batch_size, "max_iter": epochs, "random_state": 0}
    contenders = {
        "fastml": fitting("fastml.MLPClassifier", **shared, **ours),
        "scikit-learn": fitting("sklearn.neural_network.MLPClassifier", **shared),
        "jax": jax_training(hidden, batch_size, epochs),
    }
    title = f"network: {name}, {hidden}, batch {batch_size}, {epochs} epochs"
    return Workload(title, load, contenders, error_rate, target, absolute_slack=ACCURACY_SPREAD)


WORKLOADS = [
    training("covertype", partial(scaled_table, "covertype_sample"), (100,), 200, 10, target=3),
    training("letter", partial(scaled_table, "letter"), (64, 64), 32, 20, target=3),
    training("Fashion-MNIST", scaled_fashion, (256,), 200, 3, target=1.5),
    training("Fashion-MNIST in bfloat16", scaled_fashion, (256,), 200, 3, target=2.5, precision="bfloat16"),
]
