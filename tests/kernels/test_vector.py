import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml.kernels import vector as v
from fastml.kernels.compiling import kernel
from fastml.kernels.tile import lane_count

pytestmark = [pytest.mark.every_width, pytest.mark.parametrize("dtype", [np.float32, np.float64])]


@kernel
def combine(a, b, out):
    like = v.zeros(out, 2, 2)
    x, y = v.load(like, a, (0, 0)), v.load_row(like, b, 0)
    x -= 1
    chosen = v.where((x < y) | ~(x != 3), v.fma(x, y, 2), -abs(x) / 4)
    v.store(out, (0, 0), v.maximum(chosen, -20) + v.sqrt(y * y) * v.load_column(like, b, 1))


def test_operators_act_lane_by_lane_and_broadcast(dtype, rng):
    a, b = rng.integers(-9, 9, (2, 2 * lane_count(dtype))), rng.integers(-9, 9, 2 * lane_count(dtype))
    out = np.empty(a.shape, dtype)
    combine(a.astype(np.int16), b.astype(np.float32), out)
    x = a - 1
    chosen = np.where((x < b) | (x == 3), x * b + 2, -abs(x) / 4)
    assert_array_equal(out, np.maximum(chosen, -20) + abs(b) * b[1:3, None])


@kernel
def summarise(a, out):
    square = v.load(v.square_zeros(a), a, (0, 0))
    v.store(out, (0, 0), v.row_totals(square))
    v.store(out, (1, 0), v.add_rows(square))
    v.store(out, (2, 0), v.transpose(square))
    positive = v.bits(v.load(v.zeros(a), a, (0, 0)) > 0)
    extremes = v.total(square), v.lowest(square), v.highest(square)
    return extremes, positive, v.lowest_bit(positive), v.any_true(square > 99), v.any_true(square == 99)


def test_reductions_and_transpose(dtype, rng):
    lanes = lane_count(dtype)
    a, out = rng.integers(-50, 50, (lanes, lanes)).astype(dtype), np.empty((2 + lanes, lanes), dtype)
    a[0, :2], a[-1, -1] = (-1, 1), 99
    positive = sum(1 << lane for lane in range(lanes) if a[0, lane] > 0)
    assert summarise(a, out) == ((a.sum(), a.min(), 99), positive, 1, False, True)
    assert_array_equal(out, np.vstack([a.sum(1), a.sum(0), a.T]))


@kernel
def copy_corner(source, target):
    v.store_clipped(target, (0, 0), v.load_clipped(v.zeros(target, 2, 2), source, (0, 0)))


def test_clipped_moves_stay_inside_their_arrays(dtype):
    width = 2 * lane_count(dtype)
    for rows, columns in np.ndindex(3, width + 1):
        ones, expected = np.ones((3, width + 1), dtype), np.full((3, width + 1), 7, dtype)
        written, read = expected.copy(), expected[:2, :width].copy()
        copy_corner(ones[:, :width], written[:rows, :columns])
        copy_corner(ones[:rows, :columns], read)
        expected[:rows, :columns] = 1
        assert_array_equal(written, expected)
        assert_array_equal(read, expected[:2, :width] == 1)
