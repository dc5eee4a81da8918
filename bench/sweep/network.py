"""The networks' part of the sweep. Both libraries take the same number of epochs from the same weights."""

from functools import partial

from bench.sweep.cases import Option, Table

GRID = [(100, 2), (100, 10), (100, 2000), (2000, 20), (2000, 2000), (10_000, 200), (50_000, 2)]
OPTIONS = {
    "one_epoch": Option({"max_iter": 1}, shapes=[(100, 10), (1_000_000, 10)]),
    "weights": Option(weighted=True, methods=["fit"]),
    "sgd": Option({"solver": "sgd"}, methods=["fit", "partial_fit"]),
    "lbfgs": Option(
        {"solver": "lbfgs", "max_iter": 20}, shapes=[(100, 10), (100, 2000), (10_000, 50)], methods=["fit"]
    ),
    "early_stopping": Option({"early_stopping": True}, methods=["fit"]),
    "batch=16": Option({"batch_size": 16}, methods=["fit"]),
    "batch=2000": Option({"batch_size": 2000}, shapes=[(10_000, 50)], methods=["fit"]),
    **{name: Option({"activation": name}) for name in ("tanh", "logistic")},
    **{f"layers={size},{size}": Option({"hidden_layer_sizes": (size, size)}) for size in (7, 33, 256)},
    "layers=1024,1024": Option({"hidden_layer_sizes": (1024, 1024), "max_iter": 2}, shapes=[(2000, 50)]),
}

table = partial(
    Table,
    grid=GRID,
    small_and_large=[(100, 10), (10_000, 50)],
    sparse_shapes=[(100, 50), (5000, 2000)],
    shared={"max_iter": 10, "random_state": 0},
    slack=0.05,  # the rows are shuffled differently
)

TABLES = [
    table(
        "MLPClassifier",
        "neural_network.MLPClassifier",
        ["fit", "partial_fit", "predict", "predict_proba", "predict_one"],
        options={**OPTIONS, "classes=10": Option(classes=10)},
    ),
    table(
        "MLPRegressor",
        "neural_network.MLPRegressor",
        ["fit", "partial_fit", "predict", "predict_one"],
        options={**OPTIONS, "outputs=5": Option(outputs=5)},
    ),
]
