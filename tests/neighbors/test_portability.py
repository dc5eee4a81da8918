"""A fitted model gives the same bits on a processor of another vector width."""

import os
import pickle
import subprocess
import sys

from fastml.kernels.processor import NAME
from tests.neighbors.plain import ROUTES, assert_same_neighbors, fitted

SEARCH = """
import pickle, sys
models, queries = pickle.load(sys.stdin.buffer)
pickle.dump([model.kneighbors(queries) for model in models], sys.stdout.buffer)
"""


def test_a_pickle_opens_on_another_processor(rng):
    X, queries = rng.normal(size=(1001, 11)), rng.normal(size=(13, 11))
    models = [fitted(X, route) for route in ROUTES]
    other = subprocess.run(
        [sys.executable, "-c", SEARCH],
        input=pickle.dumps((models, queries)),
        env=os.environ | {"FASTML_PROCESSOR": "neon" if NAME == "baseline" else "baseline"},
        stdout=subprocess.PIPE,
        check=True,
    )
    for model, found in zip(models, pickle.loads(other.stdout), strict=True):
        assert_same_neighbors(found, model.kneighbors(queries))
