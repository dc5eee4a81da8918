"""The screened scan: coding the training rows, and searching them. docs/neighbors.md has the proof."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml.backends.rows import split_rows
from fastml.backends.threads import run_each
from fastml.kernels.compiling import bind
from fastml.kernels.neighbors.bound import FLOOR, PANEL_ROWS, SCALE, Screen, pack
from fastml.kernels.neighbors.codes import Figures, Frame, encode
from fastml.kernels.neighbors.metrics import Cosine, Metric
from fastml.kernels.neighbors.scan import scattering_step
from fastml.kernels.neighbors.screen import BATCH, GAVE_UP, SURVIVOR_PRICE, Sieves, screened_scan
from fastml.kernels.neighbors.shortlist import UNLIMITED, Shortlists
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import aligned_zeros, round_up
from fastml.kernels.vector.integer import HAS_BYTE_DOT, WORD
from fastml.neighbors import costs
from fastml.neighbors.scans import PlainScan, search_again

FRAME_SAMPLE = 64  # rows
FRAME_TRIM = 1 / 8  # of them at each end of a column, which may be outliers
MOST_UNIT_EXPONENT = 500  # so that the unit's square is finite
CODE_ALIGNMENT = 8  # columns: whole words, and whole vectors on every processor
MOST_BYTE_COLUMNS = 1 << 16  # beyond this, a dot product of bytes could overflow int32
BYTE_OFFSET = 128  # makes a row's bytes unsigned, as the processor wants them
CODING_OVERHEAD = 40  # what coding a row costs beyond its cells, in cells
PATIENCE = 8  # early in a scan, even a perfect screen lets through a few panels and a few times k


class ScreenedScan(NamedTuple):
    X: np.ndarray  # in C order
    frame: Frame
    screen: Screen
    cost: float

    def search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> Sieves:
        """Screen the rows, and scan them plainly for the queries on which the screen gave up."""
        sieves = self._sieves(queries)
        encode(*self._coding(metric, sieves))
        if screened_scan(*self._sifting(metric, sieves, lists)):
            search_again(PlainScan(self.X), metric, queries, lists, gave_up(sieves))
        return sieves

    def bind_search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> Callable[[], None]:
        sieves = self._sieves(queries)
        code = bind(encode, *self._coding(metric, sieves))
        sift = bind(screened_scan, *self._sifting(metric, sieves, lists))

        def search() -> None:
            code()
            if sift():
                PlainScan(self.X).search(metric, queries, lists)

        return search

    def _sieves(self, queries: np.ndarray) -> Sieves:
        count = len(queries)
        codes, figures = _room_for_codes(self.frame, count, self._code_type)
        return Sieves(
            queries,
            codes.view(WORD),
            figures,
            terms=np.empty((count, 3), np.float32),
            survivors=np.empty((count, BATCH), np.int64),
            counts=np.empty(count, np.int64),
            masks=np.empty(TILE_ROWS, np.int64),
            gathered=np.empty((len(self.frame.centre), BATCH)),
        )

    @property
    def _code_type(self) -> type:
        return np.int8 if self.screen.offset else np.int16

    def _coding(self, metric: Metric, sieves: Sieves) -> tuple:
        return metric, self.frame, sieves.points, 0, sieves.words.view(self._code_type), sieves.figures

    def _sifting(self, metric: Metric, sieves: Sieves, lists: Shortlists) -> tuple:
        screen, patience = self.screen, PATIENCE * (PANEL_ROWS + lists.k)
        if lists.k == UNLIMITED:
            # A radius never shrinks, so its rows may as well be found in order, and many may have to survive.
            screen, patience = screen._replace(step=1), PATIENCE * PANEL_ROWS + len(self.X) // SURVIVOR_PRICE
        return metric, self.X, screen, sieves, lists, patience

    def probed(self, metric: Metric, probes: np.ndarray, lists: Shortlists) -> "ScreenedScan":
        """The same route, its cost including the survivors and the plain scans that these queries need."""
        sieves = self.search(metric, probes, lists)
        measuring = int(sieves.counts.sum()) * costs.survivor(self.X)
        rescanning = np.count_nonzero(gave_up(sieves)) * costs.measuring_all(self.X)
        return self._replace(cost=self.cost + costs.listing(lists) + (measuring + rescanning) / len(probes))


def gave_up(sieves: Sieves) -> np.ndarray:
    return sieves.terms[:, FLOOR] == GAVE_UP


def code_types(n_columns: int) -> list[type]:
    """The codes worth trying, the coarsest and fastest first."""
    return [np.int8, np.int16] if HAS_BYTE_DOT and n_columns <= MOST_BYTE_COLUMNS else [np.int16]


def count_words(X: np.ndarray, code_type: type) -> int:
    return math.ceil(X.shape[1] * np.dtype(code_type).itemsize / WORD.itemsize)


def build_screen(metric: Metric, X: np.ndarray, code_type: type, threads: int) -> ScreenedScan:
    frame = _choose_frame(metric, X)
    offset = BYTE_OFFSET if code_type is np.int8 else 0
    n_panels, n_words = math.ceil(len(X) / PANEL_ROWS), count_words(X, code_type)
    panels = aligned_zeros((n_panels, n_words, PANEL_ROWS), WORD)
    terms = aligned_zeros((n_panels, 2, PANEL_ROWS), np.float32)

    def code_panels(part: slice) -> tuple[float, float]:
        rows = X[part.start * PANEL_ROWS : part.stop * PANEL_ROWS]
        codes, figures = _room_for_codes(frame, len(rows), code_type)
        encode(metric, frame, rows, offset, codes, figures)
        return pack(codes.view(WORD), figures, panels[part], terms[part])

    panel_work = PANEL_ROWS * (X.shape[1] + CODING_OVERHEAD)
    parts = split_rows(n_panels, panel_work, row_cells=4 * panel_work)  # a quarter of the usual scratch
    error_ratio, length_ratio = np.max(run_each(code_panels, parts, threads), axis=0).tolist()
    usual_scale = float(np.sort(terms[:, SCALE, 0])[n_panels // 2])  # the median of each panel's first
    usual_length = length_ratio * usual_scale
    step = scattering_step(n_panels)
    screen = Screen(panels, terms, offset, frame.unit, error_ratio, length_ratio, usual_length, step)
    return ScreenedScan(X, frame, screen, costs.sifting_all(X, n_words))


def spread_rows(n_rows: int, count: int) -> np.ndarray:
    """Up to `count` distinct rows, spread evenly and always the same."""
    return np.sort(np.arange(min(count, n_rows)) * scattering_step(n_rows) % n_rows)


def _room_for_codes(frame: Frame, n_points: int, code_type: type) -> tuple[np.ndarray, np.ndarray]:
    """And for their figures."""
    return np.empty((n_points, len(frame.centre)), code_type), np.empty((n_points, len(Figures._fields)))


def _choose_frame(metric: Metric, X: np.ndarray) -> Frame:
    """Centre on a sample's trimmed mean, which no outlier moves, and bring its usual spread near 1."""
    sample = X[spread_rows(len(X), FRAME_SAMPLE)].astype(np.float64)
    if isinstance(metric, Cosine):
        lengths = np.linalg.norm(sample, axis=1, keepdims=True)
        sample /= np.where(lengths > 0, lengths, 1)
    sample.sort(axis=0)
    trimmed = int(FRAME_TRIM * len(sample))
    usual = sample[trimmed : len(sample) - trimmed]
    low, high = usual[0], usual[-1]

    centre = np.zeros(round_up(X.shape[1], CODE_ALIGNMENT))
    # Any frame gives right answers: with a bad one, the screen gives way to the plain scan.
    with np.errstate(over="ignore", invalid="ignore"):
        centre[: X.shape[1]] = low + (usual - low).mean(axis=0)  # exact for a constant column
        _, exponent = math.frexp((high - low).max() or np.abs(sample).max())
    exponent = min(max(exponent, -MOST_UNIT_EXPONENT), MOST_UNIT_EXPONENT)
    return Frame(centre, unit=2.0**-exponent)
