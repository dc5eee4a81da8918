"""Least squares on a tall table: one pass for the sums, and a second only where their condition asks."""

from typing import NamedTuple

import numpy as np

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.linear_model import passes
from fastml.linear_model.normal_equations import Solution, Sums, keep_positive, solve_exactly, solve_quickly

SMALL_SIZE = 128  # up to this many columns, exact elimination takes under a millisecond
SMALL_WORK = 2e7  # rows × columns² up to which exact sums do
LEAST_FLOAT32_COLUMNS = 32  # with fewer, float64 sums cost less than float32 sums and a second pass
FLOAT32_ERROR = 1e-6  # that refinement may leave, relative to the coefficients' norm
MOST_REFINEMENTS = 3


class Problem(NamedTuple):
    """Minimise Σ w(y − θᵀx)² + α‖coefficients‖² for each target."""

    alphas: np.ndarray  # one for each target
    intercept: bool
    positive: bool = False


class Fit(NamedTuple):
    theta: np.ndarray  # (targets, 1 + columns)
    solver: str
    n_passes: int = 1
    rank: int | None = None
    sums: Sums | None = None
    row_gram: np.ndarray | None = None  # XXᵀ of a wide X, centred and weighted


def solve(sums: Sums, alpha: float) -> Solution:
    quick = solve_quickly(sums, alpha) if sums.n_terms > SMALL_SIZE else None
    return quick or solve_exactly(sums, alpha)


def measure(
    rows: Rows, intercept: bool, shift: np.ndarray, dtype: type = np.float64, exact: bool = False
) -> Sums:
    features, weights = rows.features, rows.alongside[1]
    gram = passes.gram(rows, shift, dtype, exact)
    if dtype is np.float64:
        passes.require_in_range(gram[0], features)
    n_rows = features.n_rows if weights is None else int(np.count_nonzero(weights))
    rounding = float(np.finfo(features.dtype).eps) / 2
    return Sums(gram, shift, 1 + features.n_columns, n_rows, rounding, intercept)


def measure_exactly(rows: Rows, intercept: bool, earlier: Sums | None = None) -> Sums:
    """The sums of these rows to about 30 digits, on top of any `earlier` ones."""
    if earlier is None:
        return measure(
            rows, intercept, _choose_shift(passes.glimpse(rows), intercept, exact=True), exact=True
        )
    sums = measure(rows, intercept, earlier.shift, exact=True)
    before = np.zeros_like(sums.gram)
    before[: len(earlier.gram)] = earlier.gram
    return sums._replace(
        gram=passes.add_exactly(before, sums.gram),
        n_rows=earlier.n_rows + sums.n_rows,
        rounding=max(earlier.rounding, sums.rounding),
    )


def _choose_shift(glimpse: Rows, intercept: bool, exact: bool) -> np.ndarray:
    X, Y = glimpse.features.values, glimpse.alongside[0]
    tables = [X] if Y is None else [X, Y]
    if not intercept or not X.shape[0]:
        return np.zeros(1 + sum(table.shape[1] for table in tables))
    # Means are rounded to X's dtype, in which the kernel may subtract them.
    shifts = [
        passes.exact_shift(table) if exact else table.mean(0, float).astype(table.dtype) for table in tables
    ]
    return np.concatenate([[0.0], *shifts])


def find_solutions(rows: Rows, intercept: bool, alphas: list[float]) -> tuple[Sums, list[Solution], int]:
    """Solve under each penalty from the cheapest sums that are good enough. Also counts the passes."""
    features, n_passes = rows.features, 1
    size = 1 + features.n_columns
    if not features.is_sparse and (size > SMALL_SIZE or features.n_rows * size**2 > SMALL_WORK):
        sums = measure(rows, intercept, _choose_shift(passes.glimpse(rows), intercept, exact=False))
        solutions = [solution for alpha in alphas if (solution := solve_quickly(sums, alpha))]
        if len(solutions) == len(alphas):
            return sums, solutions, 1
        n_passes = 2
    sums = measure_exactly(rows, intercept)
    return sums, [solve(sums, alpha) for alpha in alphas], n_passes


def fit_tall(rows: Rows, problem: Problem) -> Fit:
    if _suits_float32(rows, problem) and (fit := _fit_in_float32(rows, problem)):
        return fit
    alphas = sorted(set(problem.alphas.tolist()))
    sums, solutions, n_passes = find_solutions(rows, problem.intercept, alphas)
    return _assemble(problem, sums, dict(zip(alphas, solutions, strict=True)), n_passes)


def fit_sums(sums: Sums, problem: Problem) -> Fit:
    return _assemble(problem, sums, {alpha: solve(sums, alpha) for alpha in set(problem.alphas.tolist())}, 1)


def _assemble(problem: Problem, sums: Sums, solutions: dict[float, Solution], n_passes: int) -> Fit:
    if problem.positive:
        solutions = {alpha: keep_positive(solution) for alpha, solution in solutions.items()}
    theta = np.array([solutions[alpha].theta[target] for target, alpha in enumerate(problem.alphas.tolist())])
    return Fit(theta, "cholesky", n_passes, solutions[problem.alphas[0]].rank, sums)


def _suits_float32(rows: Rows, problem: Problem) -> bool:
    features = rows.features
    return (
        features.dtype == np.float32
        and not (features.is_sparse or problem.positive or len(problem.alphas) > 1)
        and features.n_columns >= LEAST_FLOAT32_COLUMNS
        and features.n_rows >= max(100 * features.n_columns, 10 * SMALL_WORK / features.n_columns**2)
    )


@one_blas_thread()
def _fit_in_float32(rows: Rows, problem: Problem) -> Fit | None:
    """Solve from float32 sums, which take half the time, then refine against float64 residuals."""
    glimpse, alpha = passes.glimpse(rows), problem.alphas[0]
    sums = measure(
        rows, problem.intercept, _choose_shift(glimpse, problem.intercept, exact=False), np.float32
    )
    solution = solve_quickly(sums, alpha) if np.isfinite(sums.gram).all() else None
    if solution is None or solution.inverse is None:
        return None
    inverse = np.zeros((sums.n_terms, len(solution.inverse)))  # for the columns as given
    inverse[-len(solution.inverse) :] = solution.inverse
    inverse[0] -= sums.shift[: sums.n_terms] @ inverse
    norms = np.sqrt(sums.gram[0].diagonal()[: sums.n_terms])
    if not _weakest_direction_is_real(glimpse, inverse, norms, alpha):
        return None

    theta, last_change = solution.theta[0], 1 / np.sqrt(10 * sums.n_terms)
    for refinement in range(1, MOST_REFINEMENTS + 1):
        loss, (slopes,) = passes.gradient(rows, theta[None])
        step = inverse @ (inverse.T @ (slopes + alpha * np.append(0, theta[1:])))
        theta = theta - step
        change = max(
            np.linalg.norm((step * unit)[1:]) / np.linalg.norm((theta * unit)[1:]) for unit in (1, norms)
        )
        if change * change / last_change <= FLOAT32_ERROR:
            _agree_with(sums, theta, alpha, 2 * loss - slopes @ step + alpha * theta[1:] @ step[1:])
            return Fit(theta[None], "cholesky", 1 + refinement, solution.rank, sums)
        last_change = change
    return None


def _weakest_direction_is_real(glimpse: Rows, inverse: np.ndarray, norms: np.ndarray, alpha: float) -> bool:
    """Rounding in float32 sums can make collinear columns look independent, so ask some rows."""
    inflation = np.square(inverse[1:] * norms[1:, None]).sum(axis=1)
    if inflation.sum() < 1e4:
        return True
    weakest = inverse[1 + inflation.argmax()]
    direction, weights = inverse @ weakest, glimpse.alongside[1]
    seen = glimpse.features.n_rows if weights is None else weights.sum()
    if not seen:
        return False
    squares = 2 * passes.gradient(glimpse, direction[None], None).loss * norms[0] ** 2 / seen
    return squares + alpha * direction[1:] @ direction[1:] > weakest @ weakest / 2


def _agree_with(sums: Sums, theta: np.ndarray, alpha: float, residual_squares: float) -> None:
    """Rewrite the sums that involve y to match a refined θ, since summaries and later chunks start there."""
    gram, shifted = sums.gram[0], theta.copy()
    shifted[0] += theta @ sums.shift[:-1] - sums.shift[-1]
    explained, pull = gram[:-1, :-1] @ shifted, alpha * np.append(0, theta[1:])
    terms = slice(0 if sums.intercept else 1, sums.n_terms)
    gram[-1, terms] = gram[terms, -1] = (explained + pull)[terms]
    gram[-1, -1] = residual_squares + shifted @ (explained + 2 * pull)
