"""Read as fastml is imported, since starting a local Dask cluster later sets it to 1 in this process too."""

import os

OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "")
