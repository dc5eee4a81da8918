"""Linear and logistic regression, solved to the optimum in a few passes over the rows."""

import sklearn.base  # noqa: F401  (at the bottom of a deep chain of imports it takes 0.4 s longer)

from fastml.linear_model.linear_regression import LinearRegression
from fastml.linear_model.logistic_regression import LogisticRegression
from fastml.linear_model.ridge import Ridge
from fastml.linear_model.summary import Summary

__all__ = ["LinearRegression", "LogisticRegression", "Ridge", "Summary"]
