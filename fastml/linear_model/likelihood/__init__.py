"""Solvers for logistic regression. `fit` sets the problem up, and `routes` chooses among them."""
