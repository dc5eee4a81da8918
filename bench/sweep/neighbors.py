"""The neighbours' part of the sweep. scikit-learn's scan does nothing in `fit`, hence `fit_and_query`."""

from functools import partial

from bench.sweep.cases import Option, Table

GRID = [(100, 2), (100, 10), (100, 2000), (5000, 10), (5000, 2000), (50_000, 3), (50_000, 200), (500_000, 2)]
SLOW_SHAPES = [(100, 10), (5000, 30)]
SEARCHES = {
    "k=1": Option({"n_neighbors": 1}),
    "k=50": Option({"n_neighbors": 50}),
    **{name: Option({"metric": name}, shapes=SLOW_SHAPES) for name in ("manhattan", "chebyshev", "cosine")},
    "p=3": Option({"p": 3}, shapes=[(100, 10), (1000, 30)]),
    "radius": Option({"radius": 0.3}, shapes=[(100, 2), (50_000, 3)], methods=["radius_neighbors"]),
}
BY_DISTANCE = {"weights=distance": Option({"weights": "distance"})}

table = partial(
    Table,
    grid=GRID,
    small_and_large=[(100, 10), (30_000, 30)],
    sparse_shapes=[(100, 50), (10_000, 2000)],
    peer_settings=({}, {"n_jobs": -1}),
    queries=1000,
    slack=1e-4,
)

TABLES = [
    table(
        "NearestNeighbors",
        "neighbors.NearestNeighbors",
        ["fit", "kneighbors", "fit_and_query", "kneighbors_one"],
        options=SEARCHES,
    ),
    table(
        "KNeighborsClassifier",
        "neighbors.KNeighborsClassifier",
        ["fit", "predict", "predict_proba", "predict_one"],
        options={**BY_DISTANCE, "classes=10": Option(classes=10)},
    ),
    table(
        "KNeighborsRegressor",
        "neighbors.KNeighborsRegressor",
        ["fit", "predict", "predict_one"],
        options={**BY_DISTANCE, "outputs=5": Option(outputs=5)},
    ),
]
