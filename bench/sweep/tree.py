"""The trees' part of the sweep."""

from functools import partial

from bench.sweep.cases import Option, Table

GRID = [(100, 2), (100, 10), (100, 2000), (2000, 20), (1000, 2000), (10_000, 100), (20_000, 2), (300_000, 2)]
COMMON = {
    "weights": Option(weighted=True),
    "depth=5": Option({"max_depth": 5}, shapes=[(100, 10), (20_000, 20), (1_000_000, 2)]),
    "leaf=20": Option({"min_samples_leaf": 20}),
    "leaves=32": Option({"max_leaf_nodes": 32}),
    "features=sqrt": Option({"max_features": "sqrt"}),
    "random": Option({"splitter": "random"}),
    "bins=255": Option(ours={"max_bins": 255}, shapes=[(100, 10), (1000, 10), (20_000, 20)], methods=["fit"]),
    "pruned": Option({"ccp_alpha": 0.001}, shapes=[(100, 10), (5000, 20)]),
}

table = partial(
    Table,
    methods=["fit", "predict", "predict_proba", "predict_one"],
    grid=GRID,
    small_and_large=[(100, 10), (20_000, 20)],
    sparse_shapes=[(100, 50), (5000, 2000)],
)

TABLES = [
    table(
        "DecisionTreeClassifier",
        "tree.DecisionTreeClassifier",
        options={**COMMON, "entropy": Option({"criterion": "entropy"}), "classes=10": Option(classes=10)},
        shared={"random_state": 0},
    ),
    table(
        "DecisionTreeRegressor",
        "tree.DecisionTreeRegressor",
        methods=["fit", "predict", "predict_one"],
        options={
            **COMMON,
            "outputs=5": Option(outputs=5),
            "absolute_error": Option({"criterion": "absolute_error"}, shapes=[(100, 10), (5000, 20)]),
        },
        shared={"random_state": 0},
    ),
    table(  # against the nearest tree that scikit-learn has, which is not pruned and so errs less on its rows
        "C45Classifier",
        "tree.DecisionTreeClassifier",
        options={"classes=10": Option(classes=10)},
        peer_settings=({"criterion": "entropy", "min_samples_leaf": 2, "random_state": 0},),
        slack=0.25,
    ),
]
