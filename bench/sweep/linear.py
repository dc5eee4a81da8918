"""The linear models' part of the sweep."""

from functools import partial

from bench.sweep.cases import Option, Table

GRID = [
    *[(100, 2), (100, 10), (100, 200), (100, 1000), (300, 2000), (2000, 20), (2000, 500), (4000, 2000)],
    *[(50_000, 2), (50_000, 50), (20_000, 300), (2_000_000, 2), (1_000_000, 20)],
]
COMMON = {"weights": Option(weighted=True), "no_intercept": Option({"fit_intercept": False})}
LEAST_SQUARES = {**COMMON, "outputs=5": Option(outputs=5), "positive": Option({"positive": True})}
SLOW_SHAPES = [(100, 10), (5000, 50)]

table = partial(
    Table,
    methods=["fit", "predict", "predict_one"],
    grid=GRID,
    small_and_large=[(100, 10), (100_000, 50)],
    sparse_shapes=[(100, 50), (50_000, 2000), (5000, 100_000)],
)

TABLES = [
    table("LinearRegression", "linear_model.LinearRegression", options=LEAST_SQUARES),
    table("Ridge", "linear_model.Ridge", options={**LEAST_SQUARES, "alpha=1000": Option({"alpha": 1000})}),
    table(
        "LogisticRegression",
        "linear_model.LogisticRegression",
        methods=["fit", "predict", "predict_proba", "predict_one"],
        options={
            **COMMON,
            "classes=10": Option(classes=10, shapes=[(100, 10), (30_000, 50)]),
            "balanced": Option({"class_weight": "balanced"}),
            "C=0.01": Option({"C": 0.01}),
            "C=100": Option({"C": 100}),
            "l1": Option({"l1_ratio": 1, "solver": "saga"}, shapes=SLOW_SHAPES),
            "elastic_net": Option({"l1_ratio": 0.5, "solver": "saga"}, shapes=SLOW_SHAPES),
        },
    ),
]
