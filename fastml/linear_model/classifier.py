"""What a fitted logistic model says about new rows."""

from typing import Any, Self

import numpy as np
from scipy import sparse, special

from fastml.linear_model import blocks
from fastml.linear_model.model import Finish, LinearModel
from fastml.queries import lazy_on_chunks
from fastml.scoring import ClassifierMixin


class LinearClassifier(ClassifierMixin, LinearModel):
    classes_: np.ndarray

    @lazy_on_chunks
    def decision_function(self, X: Any) -> np.ndarray:
        """Scores, shaped (n_samples, n_classes); for two classes, the log-odds of the second."""
        features, n_scores = self._read_query(X), self.coef_.shape[0]
        shape = (features.n_rows,) if n_scores == 1 else (features.n_rows, n_scores)
        return self._score_rows(features, None, np.empty(shape, self._float_dtype(features)))

    @lazy_on_chunks
    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class; the first in `classes_` where several tie."""
        features = self._read_query(X)
        labels = np.empty(features.n_rows, np.asarray(self.classes_).dtype)
        return self._score_rows(features, self._write_labels, labels)

    @lazy_on_chunks
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, shaped (n_samples, n_classes), in the order of `classes_`."""
        return self._score_classes(X, blocks.write_probabilities)

    @lazy_on_chunks
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability underflows."""
        return self._score_classes(X, _write_log_probabilities)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 penalty."""
        self._require_fitted()
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self._require_fitted()
        self.coef_ = self._dense_coef()
        return self

    def _score_classes(self, X: Any, finish: Finish) -> np.ndarray:
        features = self._read_query(X)
        out = np.empty((features.n_rows, max(2, self.coef_.shape[0])), self._float_dtype(features))
        return self._score_rows(features, finish, out)

    def _write_labels(self, z: np.ndarray, out: np.ndarray) -> None:
        np.asarray(self.classes_).take(blocks.winners(z), out=out, mode="clip")  # the default mode buffers


def _write_log_probabilities(z: np.ndarray, out: np.ndarray) -> None:
    if z.ndim == 2:
        out[...] = special.log_softmax(z, axis=1)
    else:
        shared = np.log1p(np.exp(-abs(z)))
        out[:, 0], out[:, 1] = np.minimum(-z, 0) - shared, np.minimum(z, 0) - shared
