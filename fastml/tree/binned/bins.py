"""Divides each column into bins. They depend on the rows and their order, not on chunks or threads."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.chunks import merge_down
from fastml.kernels.tree.bins import add_distinct, encode, plan_searches, share_out
from fastml.tree.binned.samples import ChunkedSample
from fastml.tree.nodes import point_between, to_bounds
from fastml.tree.problem import Sample
from fastml.tree.tables import Table

MOST_BINS = 2**16 - 1  # with one more for missing values, a code fits two bytes
CODES_IN_A_BYTE = 256
SAMPLED_A_BIN = 64  # rows
FEWEST_SAMPLED_ROWS, MOST_SAMPLED_CELLS = 1 << 12, 1 << 22
BLOCK_CELLS = 1 << 19  # bounds the copy of rows that have to be converted


class Bins(NamedTuple):
    """Ragged arrays over the columns' codes. Each bin has one; missing values, if any can occur, the last."""

    code_bounds: np.ndarray
    lows: np.ndarray  # the least value seen in the bin; NaN for the missing
    highs: np.ndarray

    @property
    def n_codes(self) -> np.ndarray:
        return np.diff(self.code_bounds)

    @property
    def n_bins(self) -> np.ndarray:
        return self.n_codes - np.isnan(self.lows[self.code_bounds[1:] - 1])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.n_codes.max() <= CODES_IN_A_BYTE else np.uint16)

    def lowest(self, codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.lows[self.code_bounds[columns] + codes]

    def highest(self, codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.highs[self.code_bounds[columns] + codes]


class Survey(NamedTuple):
    """Two small tables that sum up the rows that have weight."""

    distinct: np.ndarray  # each column's first distinct values, padded with the very first
    sampled: np.ndarray


def find_bins(sample: ChunkedSample, max_bins: int) -> Bins:
    """A bin for each category, and for each value of a column that has at most `max_bins`; else quantiles."""
    table, site, bounds = sample.table, sample.chunks.site, to_bounds(np.array(sample.sizes))
    if (n_levels := table.n_levels).max() > MOST_BINS:
        raise ValueError(
            f"With max_bins, a column may have {MOST_BINS:,} categories, but column "
            f"{table.column_name(int(n_levels.argmax()))!r} has {n_levels.max():,}."
        )
    room = min(max_bins, int(bounds[-1])) + 2  # for NaN, and the value that is one too many
    ranks = _sampled_ranks(int(bounds[-1]), table.n_columns, max_bins)
    by_chunk = zip(np.split(ranks, ranks.searchsorted(bounds[1:-1])), bounds[:-1], strict=True)
    surveys = sample.chunks.map(
        partial(_survey, sample.read, room), [some - start for some, start in by_chunk]
    )
    last = merge_down(surveys.held, partial(site.map, partial(_merge, room)))
    return site.each(partial(_draw_bins, max_bins, room, n_levels), [last])[0]


def _sampled_ranks(n_rows: int, n_columns: int, max_bins: int) -> np.ndarray:
    """One row from each of many equal runs, at random within it so that no cycle in the rows is favoured."""
    count = min(
        max(min(SAMPLED_A_BIN * max_bins, MOST_SAMPLED_CELLS // n_columns), FEWEST_SAMPLED_ROWS), n_rows
    )
    starts = np.arange(count + 1) * n_rows // count
    return starts[:-1] + (np.random.default_rng(0).random(count) * np.diff(starts)).astype(np.intp)


def _spans(table: Table) -> Iterator[slice]:
    step = BLOCK_CELLS // table.n_columns + 1
    return (slice(start, start + step) for start in range(0, table.n_rows, step))


def _survey(read: Callable[[Any], Sample], room: int, chunk: Any, ranks: np.ndarray) -> Survey:
    table, _, weights, _ = read(chunk)
    if weights is None or weights.all():
        blocks, rows = (table.block(span) for span in _spans(table)), ranks
    else:
        blocks = (table.block(span)[weights[span] > 0] for span in _spans(table))
        rows = np.flatnonzero(weights)[ranks]
    return Survey(_list_distinct(blocks, table.n_columns, room), np.asarray(table.values[rows], table.dtype))


def _list_distinct(blocks: Iterator[np.ndarray], n_columns: int, room: int) -> np.ndarray:
    values, counts = np.empty((n_columns, room)), np.zeros(n_columns, np.int32)
    for block in blocks:
        add_distinct(block, values, counts)
        if counts.min() == room:
            break
    values = values[:, : counts.max()]
    return np.where(np.arange(counts.max()) < counts[:, None], values, values[:, :1]).T


def _merge(room: int, *surveys: Survey) -> Survey:
    sampled = np.concatenate([survey.sampled for survey in surveys])
    return Survey(_list_distinct((survey.distinct for survey in surveys), sampled.shape[1], room), sampled)


def _draw_bins(max_bins: int, room: int, n_levels: np.ndarray, *surveys: Survey) -> Bins:
    survey, ranges = _merge(room, *surveys), []
    n_quantiles = max_bins - (max_bins == CODES_IN_A_BYTE)  # leaving a code for the missing
    for distinct, sampled, count in zip(survey.distinct.T, survey.sampled.T, n_levels, strict=True):
        values = np.append(np.arange(count), np.nan) if count else np.unique(distinct)
        if count or np.count_nonzero(values == values) <= max_bins:
            ranges.append(np.array([values, values]))
        else:  # with the distinct values, even a sample that is nearly constant fills every bin
            seen = np.sort(np.concatenate([sampled, values], dtype=sampled.dtype))
            ranges.append(share_out(seen[: seen.searchsorted(np.nan)].astype(np.float64), n_quantiles))
    return Bins(to_bounds(np.array([ends.shape[1] for ends in ranges])), *np.hstack(ranges))


class Encoder(NamedTuple):
    """The edges between bins, as src/kernels/tree/bins.pyx searches them."""

    searches: tuple[np.ndarray, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, bins: Bins) -> "Encoder":
        with np.errstate(invalid="ignore"):  # an infinite cell is refused later, by its row
            edges = point_between(bins.highs, np.roll(bins.lows, -1), 0.5)
        return cls(plan_searches(edges, bins.code_bounds, bins.n_bins), bins.dtype)

    def encode(self, table: Table, codes: np.ndarray) -> None:
        for span in _spans(table):
            if not encode(table.block(span), codes[span], *self.searches):
                table.require_finite(allow_nan=True)
