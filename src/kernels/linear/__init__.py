"""Kernels of the linear models. X is an array with adjacent rows or columns, or a `SparseRows`."""
