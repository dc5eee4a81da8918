"""Networks: their weights, layer by layer, and all that training needs to go on as if it had not stopped."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml.kernels.network.outputs import LINKS
from fastml.neural_network.packing import Weights
from fastml.neural_network.stochastic import Progress
from fastml.parameters import one_of
from fastml.saving.fields import CLASSES, CURVE, FLAG, FLOAT, FLOATS, Fields, array, count, list_of, require

MOST_LAYERS = 256  # prediction is compiled for the number of layers, at a cost that grows with it
MOST_RATE_CUTS = 441  # any more would divide the rate by more than the largest float
MOMENTS = "first_moment", "second_moment"


def describe(model: Any) -> dict[str, Any]:
    progress = model._progress
    dtype = model._stored_dtype()
    fitted = {
        **_describe_weights(Weights(model.coefs_, model.intercepts_), dtype),
        "out_activation": model.out_activation_,
        "last_fit": {
            "n_iter": int(model.n_iter_),
            "loss": float(model.loss_),
            "was_stochastic": "loss_curve_" in vars(model),
            "had_validation": vars(model).get("validation_scores_") is not None,
            "had_early_stopping": vars(model).get("best_loss_", 0) is None,
        },
        "training": {
            "seed": int(progress.seed),
            "n_steps": int(progress.steps),
            "n_rows_seen": int(progress.rows_seen),
            "n_rate_cuts": int(progress.rate_cuts),
            "n_stalled_epochs": int(progress.stalls),
            "has_converged": bool(progress.has_converged),
            "best_loss": float(progress.best_loss),
            "best_validation_score": float(progress.best_score),
            "losses": np.array(progress.losses, np.float64),
            "validation_losses": np.array(progress.validation_losses, np.float64),
            "validation_scores": np.array(progress.validation_scores, np.float64),
            **{
                name: _describe_weights(moment, dtype)
                for name, moment in zip(MOMENTS, progress.moments, strict=False)
            },
        },
    }
    if is_classifier(model):
        fitted |= {"classes": np.asarray(model.classes_), "is_multilabel": bool(model._is_multilabel)}
    return fitted


def _describe_weights(weights: Weights, dtype: np.dtype) -> dict[str, list[np.ndarray]]:
    """Users may have assigned weights of their own, which the network reads in one dtype."""
    return {
        "coefs": [np.asarray(layer, dtype) for layer in weights.coefs],
        "intercepts": [np.asarray(layer, dtype) for layer in weights.intercepts],
    }


def restore(model: Any, fields: Fields, n_features: int) -> dict[str, Any]:
    weights = _restore_weights(fields, n_features, finite=True)
    progress = _restore_progress(fields.record("training"), weights)
    link, n_outputs = fields.take("out_activation", one_of(*LINKS)), weights.sizes[-1]
    return {
        "coefs_": weights.coefs,
        "intercepts_": weights.intercepts,
        "n_layers_": len(weights.sizes),
        "n_outputs_": n_outputs,
        "out_activation_": link,
        "_progress": progress,
        **_restore_history(fields.record("last_fit"), progress),
        **(_restore_classes(fields, link, n_outputs) if is_classifier(model) else {}),
    }


def _restore_weights(fields: Fields, n_features: int, finite: bool) -> Weights:
    weights = Weights(
        fields.take("coefs", list_of(array(FLOATS, None, None, finite=finite))),
        fields.take("intercepts", list_of(array(FLOATS, None, finite=finite))),
    )
    sizes, where = (n_features, *map(len, weights.intercepts)), f"{fields.prefix}coefs and intercepts"
    is_chain = all(sizes) and [layer.shape for layer in weights.coefs] == list(pairwise(sizes))
    require(is_chain, f"{where} must be layers that lead on from {n_features} inputs")
    require(len(weights.coefs) <= MOST_LAYERS, f"{where} must have at most {MOST_LAYERS} layers")
    require(len({layer.dtype for layer in weights.coefs + weights.intercepts}) == 1, f"{where} mix dtypes")
    return weights


def _restore_progress(fields: Fields, weights: Weights) -> Progress:
    moments = []
    for name in MOMENTS:
        if (record := fields.optional_record(name)) is None:
            break
        moments.append(_restore_weights(record, weights.sizes[0], finite=False))  # a square may overflow
        require(moments[-1].sizes == weights.sizes, f"{fields.prefix}{name} must be shaped as the weights")
    return Progress(
        seed=fields.take("seed", count()),
        moments=moments,
        steps=fields.take("n_steps", count()),
        rows_seen=fields.take("n_rows_seen", count()),
        rate_cuts=fields.take("n_rate_cuts", count(0, MOST_RATE_CUTS)),
        stalls=fields.take("n_stalled_epochs", count()),
        has_converged=fields.take("has_converged", FLAG),
        best_loss=fields.take("best_loss", FLOAT),
        best_score=fields.take("best_validation_score", FLOAT),
        losses=fields.take("losses", CURVE).tolist(),
        validation_losses=fields.take("validation_losses", CURVE).tolist(),
        validation_scores=fields.take("validation_scores", CURVE).tolist(),
    )


def _restore_history(fields: Fields, progress: Progress) -> dict[str, Any]:
    history = {
        "n_iter_": fields.take("n_iter", count()),
        "loss_": fields.take("loss", FLOAT),
        "t_": progress.rows_seen,
    }
    validated, stopped_early = fields.take("had_validation", FLAG), fields.take("had_early_stopping", FLAG)
    if not fields.take("was_stochastic", FLAG):
        return history
    return history | {
        "loss_curve_": progress.losses,
        "best_loss_": None if stopped_early else progress.best_loss,
        "validation_loss_curve_": progress.validation_losses if validated else None,
        "validation_scores_": progress.validation_scores if validated else None,
        "best_validation_score_": progress.best_score if validated else None,
    }


def _restore_classes(fields: Fields, link: str, n_outputs: int) -> dict[str, Any]:
    """Training trusts that the link suits the targets, and that each class has its output."""
    classes, is_multilabel = fields.take("classes", CLASSES), fields.take("is_multilabel", FLAG)
    is_binary = n_outputs == 1 and len(classes) == 2 and not is_multilabel
    require(is_binary or n_outputs == len(classes), f"fitted.classes do not suit {n_outputs} outputs")
    may_be_softmax = n_outputs > 1 and not is_multilabel
    require(
        link == "logistic" or (link == "softmax" and may_be_softmax),
        f"{link} outputs do not suit its classes",
    )
    return {"classes_": classes, "_is_multilabel": is_multilabel}
