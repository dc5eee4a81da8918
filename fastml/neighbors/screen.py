"""The screened scan: coding the training rows, and searching them. docs/neighbors.md has the proof."""

from typing import NamedTuple

import numpy as np

from fastml.backends.rows import split_rows
from fastml.backends.threads import run_each
from fastml.kernels.neighbors.codes import Figures, Frame, encode
from fastml.kernels.neighbors.metrics import Cosine, Metric
from fastml.kernels.neighbors.scan import scattering_step
from fastml.kernels.neighbors.screen import (
    BATCH,
    GAVE_UP,
    PANEL_ROWS,
    Screen,
    Sieves,
    pack,
    screened_scan,
)
from fastml.kernels.neighbors.shortlist import Shortlists
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import aligned_zeros, round_up
from fastml.kernels.vector.integer import HAS_BYTE_DOT
from fastml.neighbors import costs
from fastml.neighbors.scans import PlainScan

FRAME_SAMPLE = 64
CODE_ALIGNMENT = 8  # columns: whole words, and whole vectors on every processor
MOST_BYTE_COLUMNS = 1 << 16  # beyond this, a dot product of bytes could overflow int32
BYTE_OFFSET = 128


class ScreenedScan(NamedTuple):
    X: np.ndarray  # in C order
    frame: Frame
    screen: Screen
    cost: float

    def search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> Sieves:
        count = len(queries)
        sieves = Sieves(
            *_encoded(metric, self.frame, queries, np.int8 if self.screen.offset else np.int16),
            terms=np.empty((3, count), np.float32),
            survivors=np.empty((count, BATCH), np.int64),
            counts=np.empty(count, np.int64),
            masks=np.empty(TILE_ROWS, np.int64),
            panel=np.empty((len(self.frame.centre), BATCH)),
        )
        patience = 8 * (PANEL_ROWS + min(lists.k, len(self.X) // 64))
        if screened_scan(metric, self.X, self.screen, queries, lists, sieves, patience):
            gave_up = np.flatnonzero(sieves.terms[2] == GAVE_UP)
            again = lists.like(gave_up)
            PlainScan(self.X).search(metric, queries[gave_up], again)
            lists.take_back(gave_up, again)
        return sieves

    def probed(self, metric: Metric, probes: np.ndarray, lists: Shortlists) -> "ScreenedScan":
        """The same route, its cost including the survivors and the plain scans that these queries need."""
        sieves = self.search(metric, probes, lists)
        measuring = sieves.counts.sum() * costs.survivor(self.X)
        rescanning = np.count_nonzero(sieves.terms[2] == GAVE_UP) * costs.measuring_all(self.X)
        return self._replace(
            cost=self.cost + costs.listing(lists) + float(measuring + rescanning) / len(probes)
        )


def code_types(n_columns: int) -> list[type]:
    """The codes worth trying, the coarsest and fastest first."""
    return [np.int8, np.int16] if HAS_BYTE_DOT and n_columns <= MOST_BYTE_COLUMNS else [np.int16]


def build_screen(metric: Metric, X: np.ndarray, code_type: type, threads: int) -> ScreenedScan:
    frame, n_panels = _choose_frame(metric, X), -(-len(X) // PANEL_ROWS)
    panels = aligned_zeros((n_panels, count_words(X, code_type), PANEL_ROWS), np.int32)
    terms = aligned_zeros((n_panels, 2, PANEL_ROWS), np.float32)
    offset = BYTE_OFFSET if code_type is np.int8 else 0

    def code_panels(part: slice) -> tuple[float, float]:
        rows = np.ascontiguousarray(X[part.start * PANEL_ROWS : part.stop * PANEL_ROWS])
        return pack(*_encoded(metric, frame, rows, code_type, offset), panels[part], terms[part])

    work = PANEL_ROWS * (X.shape[1] + 40)
    error_ratio, length_ratio = np.max(
        run_each(code_panels, split_rows(n_panels, work, 4 * work), threads), axis=0
    ).tolist()
    usual_length = length_ratio * float(np.sort(terms[:, 0, 0])[n_panels // 2])
    screen = Screen(
        panels, terms, offset, frame.unit, error_ratio, length_ratio, usual_length, scattering_step(n_panels)
    )
    return ScreenedScan(X, frame, screen, costs.sifting_all(X, panels.shape[1]))


def count_words(X: np.ndarray, code_type: type) -> int:
    return -(-X.shape[1] * np.dtype(code_type).itemsize // 4)


def _encoded(
    metric: Metric, frame: Frame, X: np.ndarray, code_type: type, offset: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' codes, as int32 words, and their figures."""
    codes: np.ndarray = np.empty((len(X), len(frame.centre)), code_type)
    figures = np.empty((len(X), len(Figures._fields)))
    encode(metric, frame, X, offset, codes, figures)
    return codes.view(np.int32), figures


def _choose_frame(metric: Metric, X: np.ndarray) -> Frame:
    """Centre on a sample's trimmed mean, which no outlier moves, and bring its usual spread near 1."""
    sample = X[spread_rows(len(X), FRAME_SAMPLE)].astype(np.float64)
    if isinstance(metric, Cosine):
        lengths = np.linalg.norm(sample, axis=1, keepdims=True)
        sample /= np.where(lengths > 0, lengths, 1)
    sample.sort(axis=0)
    usual = sample[len(sample) // 8 : len(sample) - len(sample) // 8] / len(
        sample
    )  # so that sums cannot overflow
    centre = np.zeros(round_up(X.shape[1], CODE_ALIGNMENT))
    centre[: X.shape[1]] = np.clip(usual.mean(axis=0), usual[0], usual[-1]) * len(sample)
    spread = (usual[-1] - usual[0]).max() or np.abs(sample).max()
    return Frame(centre, 2.0 ** -int(np.clip(np.frexp(spread)[1], -500, 500)))


def spread_rows(n_rows: int, count: int) -> np.ndarray:
    """Up to `count` distinct rows, spread evenly and always the same."""
    return np.sort(np.arange(min(count, n_rows)) * scattering_step(n_rows) % n_rows)
