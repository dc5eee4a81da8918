"""What a call to train asks for."""

from typing import Any, NamedTuple

from fastml.kernels.vector.bfloat16 import HAS_BFLOAT16


class Given(NamedTuple):
    """Rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any


class Request(NamedTuple):
    """The arguments of `fit` or `partial_fit`."""

    training: Given
    validation: Given = Given(None, None, None)
    coefs: Any = None
    intercepts: Any = None
    classes: Any = None
    is_partial: bool = False


def check_request(settings: Any, request: Request) -> None:
    """Refuse parameters and arguments that cannot be honoured together. `settings` is the estimator."""
    has_X, has_y, has_weights = (part is not None for part in request.validation)
    in_bfloat16 = settings.precision == "bfloat16"
    if has_X != has_y or (has_weights and not has_X):
        raise ValueError("Pass X_val and y_val together, and sample_weight_val only with them.")
    if (request.coefs is None) != (request.intercepts is None):
        raise ValueError("Pass coefs_init and intercepts_init together.")
    if request.is_partial and settings.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True")
    for name, is_used in [("dropout", settings.dropout), ("precision", in_bfloat16), ("X_val", has_X)]:
        if is_used and settings.solver == "lbfgs":
            raise ValueError(f"{name} needs solver='adam' or 'sgd', not 'lbfgs'.")


def require_bfloat16() -> None:
    if not HAS_BFLOAT16:
        raise ValueError("precision='bfloat16' needs a processor with AVX-512 BF16, which this one lacks.")
