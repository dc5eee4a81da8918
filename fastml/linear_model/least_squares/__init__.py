"""Solvers for least squares. `routes` chooses among them by the shape and form of X."""
