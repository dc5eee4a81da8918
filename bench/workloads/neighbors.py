"""Neighbour search. A call fits and then queries, but queries made one at a time find the model fitted."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.preprocessing import scale

from bench import data
from bench.workload import Contender, Workload

# Each table's rivals: those of the nine peers that came near the fastest on any of its workloads.
TABLES = {
    "adult": ["pykdtree", "scipy"],
    "california_housing": ["pykdtree", "scipy"],
    "covertype_sample": ["pykdtree", "faiss"],
    "credit_g": ["pykdtree", "aoclda", "faiss"],
    "flights": ["pykdtree", "intelex tree"],
    "letter": ["pykdtree", "aoclda", "intelex"],
    "magic": ["pykdtree", "intelex tree", "aoclda"],
    "penguins": ["pykdtree", "faiss"],
}
MOST_TABLE_QUERIES = 10_000
SINGLE_QUERIES = 200
JUDGED_QUERIES = 1000

# Given X and k, builds an index and returns its search, from queries to their neighbours' rows.
Indexer = Callable[[np.ndarray, int], Callable[[np.ndarray], np.ndarray]]


@cache
def imported(path: str) -> Any:
    """Looked up once, as in a user's program: on a small table, an import takes as long as the search."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def scikit_learn_style(path: str, **parameters: Any) -> Indexer:
    def index(X: np.ndarray, k: int) -> Callable:
        model = imported(path)(n_neighbors=k, **parameters).fit(X)
        return lambda queries: model.kneighbors(queries)[1]

    return index


def faiss_flat(X: np.ndarray, k: int) -> Callable:
    if "faiss" not in sys.modules and np._core._multiarray_umath.__cpu_features__.get("AVX512_SKX"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"  # its own OpenBLAS does not know newer processors
    index = imported("faiss.IndexFlatL2")(X.shape[1])
    index.add(X)
    return lambda queries: index.search(queries, k)[1]


def aoclda(X: np.ndarray, k: int, algorithm: str) -> Callable:
    model = imported("aoclda.neighbors.nearest_neighbors")(n_neighbors=k, algorithm=algorithm)
    model.fit(X)
    return lambda queries: model.kneighbors(queries)[1]


def pykdtree(X: np.ndarray, k: int) -> Callable:
    tree = imported("pykdtree.kdtree.KDTree")(X)
    return lambda queries: tree.query(queries, k)[1]


def scipy_tree(X: np.ndarray, k: int) -> Callable:
    tree = imported("scipy.spatial.cKDTree")(X, balanced_tree=False)
    return lambda queries: tree.query(queries, k, workers=-1 if len(queries) > 1 else 1)[1]


FASTML = {"fastml": scikit_learn_style("fastml.NearestNeighbors")}
scikit_learn = partial(scikit_learn_style, "sklearn.neighbors.NearestNeighbors", n_jobs=-1)
intelex = partial(scikit_learn_style, "sklearnex.neighbors.NearestNeighbors")
SCANS: dict[str, Indexer] = {
    "scikit-learn": scikit_learn(algorithm="brute"),
    "intelex": intelex(algorithm="brute"),
    "aoclda": partial(aoclda, algorithm="brute"),
    "faiss": faiss_flat,
}
TREES: dict[str, Indexer] = {
    "scikit-learn tree": scikit_learn(algorithm="kd_tree"),
    "intelex tree": intelex(algorithm="kd_tree"),
    "aoclda tree": partial(aoclda, algorithm="kd_tree"),
    "pykdtree": pykdtree,
    "scipy": scipy_tree,
}


def within(path: str, **parameters: Any) -> Contender:
    def prepare(X: np.ndarray, queries: np.ndarray, radius: float) -> Callable:
        return lambda: imported(path)(radius=radius, **parameters).fit(X).radius_neighbors(queries)[1]

    return prepare


def all_at_once(index: Indexer) -> Contender:
    return lambda X, queries, k: lambda: index(X, k)(queries)


def one_at_a_time(index: Indexer) -> Contender:
    def prepare(X: np.ndarray, queries: np.ndarray, k: int) -> Callable:
        search, singles = index(X, k), list(queries[:SINGLE_QUERIES, None])
        return lambda: [search(query) for query in singles]

    return prepare


def total_distance(answer: Any, X: np.ndarray, queries: np.ndarray, k: int) -> float:
    """To the first queries' neighbours, in float64. Only the true neighbours make it least."""
    found = zip(answer[:JUDGED_QUERIES], queries.astype(np.float64), strict=False)
    return sum(np.linalg.norm(X[np.ravel(rows)] - query, axis=1).sum() for rows, query in found)


def normal(n: int, d: int, n_queries: int) -> tuple:
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, d), np.float32), rng.standard_normal((n_queries, d), np.float32), 10


def ball(n: int, d: int, n_queries: int, share: float) -> tuple:
    """Normal rows and queries in float64, and the radius that takes in about this share of the rows."""
    X, queries = (points.astype(np.float64) for points in normal(n, d, n_queries)[:2])
    return X, queries, np.quantile(np.linalg.norm(X[:1000, None] - queries[:200], axis=2), share)


def rows_missed(answer: Any, X: np.ndarray, queries: np.ndarray, radius: float) -> float:
    """Of the first queries' neighbours, how many are left out or wrongly taken in."""
    truths = (np.flatnonzero(np.linalg.norm(X - query, axis=1) <= radius) for query in queries[:20])
    return sum(len(np.setxor1d(rows, truth)) for rows, truth in zip(answer, truths, strict=False))


def fashion() -> tuple:
    return data.fashion()[0], data.fashion("t10k")[0], 10


def table(name: str, scaled: bool = False, dtype: type = np.float32, k: int = 10) -> tuple:
    """A real table's complete rows, a random fifth of them held out as queries."""
    X = data.table(name, np.float64)[0]
    X = X[~np.isnan(X).any(axis=1)]
    X = (scale(X) if scaled else X).astype(dtype)
    held_out = np.random.default_rng(0).permutation(len(X))[: min(len(X) // 5, MOST_TABLE_QUERIES)]
    return np.delete(X, held_out, axis=0), X[held_out], k


def workload(
    name: str, load: Callable, peers: dict[str, Indexer], target: float, timing: Callable = all_at_once
) -> Workload:
    contenders = {key: timing(index) for key, index in (FASTML | peers).items()}
    # The slack admits peers that swap a few nearly equal neighbours.
    return Workload(f"neighbors: {name}", load, contenders, total_distance, target, relative_slack=1e-6)


def table_workloads(name: str) -> list[Workload]:
    title, peers = name.removesuffix("_sample"), {peer: (SCANS | TREES)[peer] for peer in TABLES[name]}
    raw, scaled = partial(table, name), partial(table, name, scaled=True)
    return [
        workload(f"{title}, raw", raw, peers, 2),
        workload(f"{title}, scaled", scaled, peers, 2),
        workload(f"{title}, scaled, float64", partial(scaled, dtype=np.float64), peers, 2),
        workload(f"{title}, scaled, k = 1", partial(scaled, k=1), peers, 2),
        workload(f"{title}, scaled, k = 100", partial(scaled, k=100), peers, 2),
        workload(f"{title}, scaled, one query at a time", scaled, peers, 2, one_at_a_time),
    ]


BY_RADIUS = {
    "fastml": within("fastml.NearestNeighbors"),
    "scikit-learn": within("sklearn.neighbors.NearestNeighbors"),
}
WORKLOADS = [
    workload("normal 200k x 128, 5k queries", partial(normal, 200_000, 128, 5000), SCANS, 4),
    workload("Fashion-MNIST 60k x 784, 10k queries", fashion, SCANS, 4),
    workload("normal 200k x 16, 10k queries", partial(normal, 200_000, 16, 10_000), SCANS, 4),
    workload("normal 1M x 3, 200k queries", partial(normal, 1_000_000, 3, 200_000), TREES, 2.5),
    *(
        workload(f"normal 200k x 128, {count} queries", partial(normal, 200_000, 128, count), SCANS, 2)
        for count in (5, 30)
    ),
    *(
        Workload(
            f"neighbors: radius, {share:.1%} of 50k x 32",
            partial(ball, 50_000, 32, 1000, share),
            BY_RADIUS,
            rows_missed,
            2,
        )
        for share in (0.003, 0.03, 0.3)
    ),
    *(each for name in TABLES for each in table_workloads(name)),
]
