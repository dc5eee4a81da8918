import logging
import signal

import numpy as np
import pytest
from hypothesis import settings

from bench.data import FOLDER

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell's background jobs start with SIGINT ignored, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_file():
    """Gives the path of a file of outside data, or skips the test by that file's name."""

    def locate(name):
        if not (FOLDER / name).exists():
            pytest.skip(f"{name} is not in FASTML_DATA")
        return FOLDER / name

    return locate


@pytest.fixture(scope="session")
def workers():
    """Two one-thread worker processes on loopback, shared by all tests."""
    from distributed import Client

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(set_as_default=False, silence_logs=logging.CRITICAL, **settings) as client:
        yield client


@pytest.fixture
def cluster(workers):
    """Makes those workers the ones that Dask uses, for one test."""
    with workers.as_current():
        yield workers


@pytest.fixture(params=["no cluster", "cluster"])
def site(request):
    """Runs a test both ways."""
    return request.getfixturevalue("cluster") if request.param == "cluster" else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each folder's tests in one worker, so that its kernels compile once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
