"""Linear models: their coefficients, and the sums from which summaries and `partial_fit` go on."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml.linear_model import LogisticRegression, Ridge
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.likelihood.inference import Evidence
from fastml.parameters import Rule, number
from fastml.saving.fields import (
    CLASSES,
    CURVE,
    FLAG,
    FLOAT,
    FLOATS,
    TEXT,
    Fields,
    array,
    count,
    present,
    require,
    within,
)

FINITE = Rule(number(-np.inf, np.inf, "()").accepts, "a finite number")


def describe(model: Any) -> dict[str, Any]:
    curve = vars(model).get("loss_curve_")
    return {
        "coef": _as_floats(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_),
        "intercept": model.intercept_ if np.isscalar(model.intercept_) else _as_floats(model.intercept_),
        "solver": model.solver_,
        "n_iter": int(np.max(model.n_iter_)),
        "loss_curve": None if curve is None else np.array(curve, np.float64),
        **(
            _describe_logistic(model)
            if isinstance(model, LogisticRegression)
            else _describe_least_squares(model)
        ),
    }


def _as_floats(values: Any) -> np.ndarray:
    """Users may have assigned coefficients of their own."""
    values = np.asarray(values)
    return values if values.dtype in FLOATS else values.astype(np.float64)


def restore(model: Any, fields: Fields, n_features: int) -> dict[str, Any]:
    curve, n_iter = fields.optional("loss_curve", CURVE), fields.take("n_iter", count(0, 2**31 - 1))
    shared = present(
        solver_=fields.take("solver", TEXT), loss_curve_=None if curve is None else curve.tolist()
    )
    if isinstance(model, LogisticRegression):
        return shared | _restore_logistic(fields, n_features) | {"n_iter_": np.array([n_iter], np.int32)}
    own = {} if isinstance(model, Ridge) else _restore_rank(fields, n_features)
    return shared | own | _restore_least_squares(fields, n_features) | {"n_iter_": n_iter}


def _describe_least_squares(model: Any) -> dict[str, Any]:
    sums = model._sums_
    fitted = {
        "is_unpenalised": bool(model._is_plain_),
        "sums": sums
        and {
            "gram": sums.gram,
            "shift": sums.shift,
            "n_rows": int(sums.n_rows),
            "input_rounding": sums.rounding if np.ndim(sums.rounding) else float(sums.rounding),
            "has_intercept": bool(sums.intercept),
        },
    }
    return fitted | (
        {"rank": int(model.rank_), "row_gram": model._row_gram_} if "rank_" in vars(model) else {}
    )


def _restore_least_squares(fields: Fields, n_features: int) -> dict[str, Any]:
    coef = fields.take("coef", array(FLOATS, n_features) | array(FLOATS, None, n_features))
    n_targets, sums = coef.size // n_features, fields.optional_record("sums")
    require(n_targets, "fitted.coef has no rows")
    return {
        "coef_": coef,
        "intercept_": fields.take("intercept", FINITE | array(FLOATS) | array(FLOATS, n_targets)),
        "_is_plain_": fields.take("is_unpenalised", FLAG),
        "_sums_": sums and _restore_sums(sums, 1 + n_features, n_targets),
    }


def _restore_sums(fields: Fields, n_terms: int, n_targets: int) -> Sums:
    size = n_terms + n_targets
    gram = fields.take("gram", array(np.float64, 1, size, size) | array(np.float64, 2, size, size))
    require((gram[0].diagonal() >= 0).all(), "fitted.sums.gram holds a negative sum of squares")
    rounding = fields.take("input_rounding", number(0, 1) | array(np.float64, n_terms - 1))
    require(within(np.asarray(rounding), 0, 1), "fitted.sums.input_rounding must be from 0 to 1")
    return Sums(
        gram=np.ascontiguousarray(gram),
        shift=fields.take("shift", array(np.float64, size)),
        n_terms=n_terms,
        n_rows=fields.take("n_rows", count(1)),
        rounding=rounding,
        intercept=fields.take("has_intercept", FLAG),
    )


def _restore_rank(fields: Fields, n_features: int) -> dict[str, Any]:
    if (rank := fields.optional("rank", count(0, n_features))) is None:
        return {}
    row_gram = fields.optional("row_gram", array(np.float64, None, None))
    require(row_gram is None or 0 < len(row_gram) == row_gram.shape[1], "fitted.row_gram must be square")
    return {"rank_": rank, "_row_gram_": row_gram}


def _describe_logistic(model: Any) -> dict[str, Any]:
    evidence = model._evidence_
    return {
        "classes": np.asarray(model.classes_),
        "is_sparsified": sparse.issparse(model.coef_),
        "inference": evidence
        and {
            "estimates": evidence.theta,
            "variances": evidence.variances,
            "is_separated": evidence.separated,
            "is_collinear": evidence.collinear,
            "log_likelihood": float(evidence.log_likelihood),
            "null_log_likelihood": float(evidence.null_log_likelihood),
            "n_rows": int(evidence.n_rows),
            "n_parameters": int(evidence.n_parameters),
            "has_intercept": bool(evidence.intercept),
            **({"has_own_constant": True} if evidence.own_constant else {}),
        },
    }


def _restore_logistic(fields: Fields, n_features: int) -> dict[str, Any]:
    classes, inference = fields.take("classes", CLASSES), fields.optional_record("inference")
    require(len(classes) > 1, "fitted.classes must hold two labels or more")
    n_scores = 1 if len(classes) == 2 else len(classes)
    coef = fields.take("coef", array(FLOATS, n_scores, n_features))
    return {
        "classes_": classes,
        "coef_": sparse.csr_array(coef) if fields.take("is_sparsified", FLAG) else coef,
        "intercept_": fields.take("intercept", array(FLOATS, n_scores) | FINITE),
        "_evidence_": inference and _restore_evidence(inference, len(classes) - 1, 1 + n_features),
    }


def _restore_evidence(fields: Fields, n_contrasts: int, n_terms: int) -> Evidence:
    shape = n_contrasts, n_terms
    return Evidence(
        theta=fields.take("estimates", array(np.float64, *shape)),
        variances=fields.take("variances", array(np.float64, *shape, finite=False)),
        separated=fields.take("is_separated", array(bool, *shape)),
        collinear=fields.take("is_collinear", array(bool, n_terms)),
        log_likelihood=fields.take("log_likelihood", FLOAT),
        null_log_likelihood=fields.take("null_log_likelihood", number(-np.inf, 0, "()")),
        n_rows=fields.take("n_rows", count(1)),
        n_parameters=fields.take("n_parameters", count(0, n_contrasts * n_terms)),
        intercept=fields.take("has_intercept", FLAG),
        own_constant=bool(fields.optional("has_own_constant", FLAG)),
    )
