"""Which solver a least-squares problem goes to."""

from fastml.backends.chunked_rows import AnyFeatures, AnyRows, ChunkedRows
from fastml.backends.rows import Rows
from fastml.linear_model import passes
from fastml.linear_model.least_squares.dual import fit_in_dual, suits_dual
from fastml.linear_model.least_squares.iterative import fit_iteratively
from fastml.linear_model.least_squares.normal_equations import SMALL_SIZE
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.refinement import fit_by_refinement, suits_refinement
from fastml.linear_model.least_squares.tall import fit_tall
from fastml.linear_model.least_squares.wide import fit_wide
from fastml.linear_model.passes import DEFAULT_MAX_ITER

MOST_SPARSE_DIRECT_COLUMNS = 256  # beyond this, conjugate gradients are tried first
MOST_GRAM_COLUMNS = 4096  # for sparse, streamed or chunked input, where the Gram matrix can dwarf the rows
USUAL_ITERATIONS = 100


def fit_least_squares(rows: AnyRows, problem: Problem, direct: bool, tol: float, max_iter: int | None) -> Fit:
    """`direct` rules out iteration on sparse X. Chunks are never joined, however wide."""
    features = rows.features
    if isinstance(rows, Rows) and not direct and suits_dual(rows, problem):
        fit = fit_in_dual(rows, problem, tol, max_iter or DEFAULT_MAX_ITER)
        return fit or _iterate_first(rows, problem, tol, max_iter)
    if features.is_sparse:
        if not direct and features.n_columns > MOST_SPARSE_DIRECT_COLUMNS:
            return _iterate_first(rows, problem, tol, max_iter)
        require_narrow(features, "solver='cholesky' on sparse X")
    elif isinstance(rows, ChunkedRows) and features.n_columns > MOST_GRAM_COLUMNS:
        if not direct:
            return _iterate_first(rows, problem, tol, max_iter)
        require_narrow(features, "solver='cholesky' on a Dask collection")
    elif isinstance(rows, Rows) and features.n_columns >= max(features.n_rows, SMALL_SIZE):
        if problem.positive and problem.alphas.any():
            return _iterate_first(rows, problem, tol, max_iter)
        return fit_wide(rows, problem)
    elif suits_refinement(rows, problem) and (fit := fit_by_refinement(rows, problem)):
        return fit
    return fit_tall(rows, problem)


def require_narrow(features: AnyFeatures, purpose: str) -> None:
    if features.n_columns > MOST_GRAM_COLUMNS:
        raise ValueError(
            f"{purpose} holds a Gram matrix, and so takes at most {MOST_GRAM_COLUMNS} columns. "
            f"X has {features.n_columns}."
        )


def _iterate_first(rows: AnyRows, problem: Problem, tol: float, max_iter: int | None) -> Fit:
    """Where the Gram matrix fits, iteration gives way to it after costing about as much."""
    features = rows.features
    if max_iter or features.n_columns > MOST_GRAM_COLUMNS:
        return fit_iteratively(rows, problem, tol, max_iter or DEFAULT_MAX_ITER)
    cells = max(1, features.n_cells)
    exact_sums_cost, elimination_cost = 4 * cells * passes.gram_effort(features), features.n_columns**3 / 4
    direct_cost = exact_sums_cost + elimination_cost
    budget = USUAL_ITERATIONS + int(direct_cost / (cells * passes.score_effort(features, 1)))
    fit = fit_iteratively(rows, problem, tol, min(budget, DEFAULT_MAX_ITER))
    return fit if fit.converged else fit_tall(rows, problem)
