from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml.kernels.compiling import kernel
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import aligned_zeros, lane_count, multiply, round_up, transpose_into, zero_tile
from fastml.kernels.vector import height, store_clipped, width

pytestmark = [pytest.mark.every_width, pytest.mark.parametrize("dtype", [np.float32, np.float64])]


@kernel
def matrix_product(left, right, out):
    zero = zero_tile(out)
    for column in range(0, out.shape[1], width(zero)):
        for row in range(0, out.shape[0], height(zero)):
            store_clipped(out, (row, column), multiply(zero, left, right, row, column))


@pytest.mark.parametrize("order", "CF")
def test_products_around_the_tile_size(dtype, order, rng):
    tile_width = TILE_VECTORS * lane_count(dtype)
    heights, widths = ([1, size - 1, size, size + 1] for size in (TILE_ROWS, tile_width))
    for rows, depth, columns in product(heights, [1, 5], widths):
        left = rng.integers(-9, 9, (rows, depth)).astype(dtype, order=order)
        right = rng.integers(-9, 9, (depth, round_up(columns, tile_width))).astype(dtype)
        out = np.empty((rows, columns), dtype)
        matrix_product(left, right, out)
        assert_array_equal(out, left @ right[:, :columns])


def test_transposed_copy_converts_and_pads(dtype, rng):
    lanes = lane_count(dtype)
    for rows, columns in product([1, lanes, 2 * lanes + 1], repeat=2):
        source, target = rng.random((rows, columns), np.float32), np.ones((columns, rows + lanes + 1), dtype)
        transpose_into(source, target)
        assert_array_equal(target, np.pad(source.T, [(0, 0), (0, lanes + 1)]))


def test_buffers_start_on_a_cache_line(dtype):
    assert {aligned_zeros((size, 3), dtype).ctypes.data % 64 for size in range(1, 20)} == {0}
