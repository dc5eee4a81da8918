"""Ways to run kernels: on threads, over blocks of rows, and over the chunks of a Dask collection."""
