"""Ways to run kernels: a pool of threads, and passes over blocks of rows on it."""
