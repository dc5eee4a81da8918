"""Linear and logistic regression, solved to the optimum in a few passes over the rows."""

from fastml.linear_model.linear_regression import LinearRegression
from fastml.linear_model.logistic_regression import LogisticRegression
from fastml.linear_model.ridge import Ridge
from fastml.linear_model.summary import Summary

__all__ = ["LinearRegression", "LogisticRegression", "Ridge", "Summary"]
