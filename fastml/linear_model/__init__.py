"""Linear and logistic regression, solved to the optimum in a few passes over the rows."""

from fastml.linear_model.logistic import LogisticRegression
from fastml.linear_model.regression import LinearRegression, Ridge
from fastml.linear_model.summary import Summary

__all__ = ["LinearRegression", "LogisticRegression", "Ridge", "Summary"]
