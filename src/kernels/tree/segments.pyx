"""Passes over a bundle of binned rows. A node's rows in it are a segment: their ids, ascending."""

include "memory.pxi"
include "spread.pxi"
include "totals.pxi"

cdef enum:
    ROWS_AHEAD = 24
    CACHED_WORDS = 1 << 15  # of a histogram: columns are counted in groups that fill no more
    FEWEST_COLUMNS = 16  # in a group
    MOST_WORDS = 3  # in a cell
    TILE_ROWS = 128

ctypedef fused whole:
    int32_t
    int64_t


cdef class CensusTaker:
    """`targets` has a column an output: int32 slots, or float64 numbers. `weights` may be None."""

    cdef const int32_t* slots
    cdef const double* numbers
    cdef const double* weights
    cdef Py_ssize_t n_outputs
    cdef bint is_poisson
    cdef object arrays

    def __init__(self, targets, weights, bint is_poisson):
        self.arrays, self.n_outputs, self.is_poisson = (targets, weights), targets.shape[1], is_poisson
        self.weights = <double*>address(weights, 8)
        if targets.dtype == np.float64:
            self.numbers = <double*>address(targets, 8)
        else:
            self.slots = <int32_t*>address(targets, 4)

    def take_censuses(self, segment, bounds, zeros):
        """Fill a row of `zeros` with the census of each part of the segment."""
        cdef const int32_t* ids = <int32_t*>address(segment, 4)
        cdef const int64_t* edges = <int64_t*>address(bounds, 8)
        cdef double* censuses = <double*>address(zeros, 8)
        cdef Py_ssize_t n_parts = zeros.shape[0], length = zeros.shape[1], part, size
        with nogil:
            for part in range(n_parts):
                size = edges[part + 1] - edges[part]
                if size:
                    self.take_census(ids + edges[part], size, <Census*>(censuses + part * length))

    cdef void take_census(self, const int32_t* ids, Py_ssize_t size, Census* census) noexcept nogil:
        cdef double* of_slots = <double*>(census + 1)
        cdef double weight = 0 if self.weights else size
        cdef Py_ssize_t i, output
        for i in range(size if self.weights else 0):
            weight += self.weights[ids[i]]
        census[0] = Census(size, weight)
        for output in range(self.n_outputs):
            if self.numbers:
                (<Spread*>of_slots)[output] = self.measure(ids, size, output, weight)
            else:
                for i in range(size):
                    of_slots[self.slots[ids[i] * self.n_outputs + output]] += self.weight_of(ids[i])

    cdef inline double weight_of(self, int32_t row) noexcept nogil:
        return self.weights[row] if self.weights else 1

    cdef Spread measure(
        self, const int32_t* ids, Py_ssize_t size, Py_ssize_t output, double weight
    ) noexcept nogil:
        cdef const double* numbers = self.numbers + output
        cdef Py_ssize_t i, n_outputs = self.n_outputs
        cdef double origin = numbers[ids[heaviest(self.weights, ids, size)] * n_outputs]
        cdef double low = origin, high = origin, offset = 0, cost = 0, y
        for i in range(size):
            y = numbers[ids[i] * n_outputs]
            offset += self.weight_of(ids[i]) * (y - origin)
            low, high = min(low, y), max(high, y)
        offset /= weight
        cdef double mean = min(max(origin + offset, low), high)
        for i in range(size):
            y = numbers[ids[i] * n_outputs]
            y = half_deviance(y, mean) if self.is_poisson else (y - origin - offset) * (y - origin - offset)
            cost += self.weight_of(ids[i]) * y
        return Spread(mean, low, high, max(cost, 0))


@cython.final
cdef class Counter(CensusTaker):
    """Adds up histograms. `code_bounds` says how many codes come before each column, and in all."""

    cdef Matrix codes
    cdef int64_t* offsets  # of each column's cells
    cdef Py_ssize_t n_words, code_width  # of a cell, and of a code's cells
    cdef object more_arrays

    def __init__(self, codes, code_bounds, Py_ssize_t n_slots, targets, weights, bint is_poisson):
        CensusTaker.__init__(self, targets, weights, is_poisson)
        self.n_words = 1 + (self.weights != NULL) + (self.numbers != NULL)
        self.code_width = n_slots * self.n_words
        offsets = code_bounds * self.code_width
        self.more_arrays, self.codes = (codes, offsets), as_matrix(codes)
        self.offsets = <int64_t*>address(offsets, 8)

    def count(self, segment, scale, histogram):
        """Add the segment's rows to the histogram."""
        cdef const int32_t* ids = <int32_t*>address(segment, 4)
        cdef const char* codes = self.codes.cells
        cdef const Scale* units = <Scale*>address(scale, 8)
        cdef void* cells = address(histogram, 4 if self.n_words == 1 else 8)
        cdef Py_ssize_t size = len(segment), first = 0, last, output
        with nogil:
            while first < self.codes.n_columns:
                last = min(first + FEWEST_COLUMNS, self.codes.n_columns)
                while last < self.codes.n_columns and self.offsets[last] - self.offsets[first] < CACHED_WORDS:
                    last += 1
                for output in range(self.n_outputs):
                    if self.codes.cell_size == 1:
                        count_rows(self, <const uint8_t*>codes, ids, size, first, last, output, units, cells)
                    else:
                        count_rows(self, <const uint16_t*>codes, ids, size, first, last, output, units, cells)
                first = last

    cdef inline Py_ssize_t describe(
        self, Py_ssize_t row, Py_ssize_t output, const Scale* scale, int64_t* words
    ) noexcept nogil:
        """Write what a row adds to a cell, and return the cell's slot."""
        cdef int64_t units = 1
        cdef double amount
        if self.weights:
            units = words[self.n_words - 2] = max(<int64_t>(self.weights[row] / scale.unit_weight), 1)
        words[self.n_words - 1] = 1
        if self.slots:
            return self.slots[row * self.n_outputs + output]
        amount = self.numbers[row * self.n_outputs + output] - (<const double*>(scale + 1))[output]
        amount = amount / scale.unit_amount * units
        words[0] = <int64_t>amount + (self.is_poisson and amount > 0)
        return output


cdef void count_rows(
    Counter self, const bin_code* codes, const int32_t* ids, Py_ssize_t size,
    Py_ssize_t first, Py_ssize_t last, Py_ssize_t output, const Scale* scale, void* histogram,
) noexcept nogil:
    cdef Py_ssize_t n_columns = self.codes.n_columns, width = last - first, i, slot
    cdef const int64_t* offsets = self.offsets + first
    cdef int64_t words[MOST_WORDS]
    cdef const bin_code* row
    for i in range(size):
        row = codes + ids[min(i + ROWS_AHEAD, size - 1)] * n_columns + first
        prefetch(row)
        prefetch(row + width - 1)
        slot, row = self.describe(ids[i], output, scale, words), codes + ids[i] * n_columns + first
        if self.n_words == 1:  # each length gets a loop of its own
            add_row(row, width, offsets, self.code_width, <int32_t*>histogram + slot, words, 1)
        elif self.n_words == 2:
            add_row(row, width, offsets, self.code_width, <int64_t*>histogram + 2 * slot, words, 2)
        else:
            add_row(row, width, offsets, self.code_width, <int64_t*>histogram + 3 * slot, words, 3)


cdef inline void add_row(
    const bin_code* row, Py_ssize_t width, const int64_t* offsets, Py_ssize_t code_width, whole* cells,
    const int64_t* words, Py_ssize_t n_words,
) noexcept nogil:
    cdef Py_ssize_t column, word
    cdef whole* cell
    for column in range(width):
        cell = cells + offsets[column] + row[column] * code_width
        for word in range(n_words):
            cell[word] += words[word]


def divide(codes, segment, Py_ssize_t column, child_of, Py_ssize_t n_children):
    """Return each child's segment. `child_of` is indexed by the code in that column."""
    cdef Matrix matrix = as_matrix(codes)
    cdef const char* cells = matrix.cells + column * matrix.cell_size
    cdef const int32_t* ids = <int32_t*>address(segment, 4)
    cdef const int32_t* child = <int32_t*>address(child_of, 4)
    cdef Py_ssize_t count = len(segment), i
    cdef int32_t n_second = 0
    cdef Buffer spare = Buffer()
    cdef int32_t** cursors = <int32_t**>spare.reserve(n_children * (8 + 4) + count * 2)
    cdef int32_t* sizes = <int32_t*>(cursors + n_children)
    cdef uint16_t* branches = <uint16_t*>(sizes + n_children)
    with nogil:
        for i in range(count):  # on their own, these scattered loads overlap
            if matrix.cell_size == 1:
                branches[i] = child[(<const uint8_t*>(cells + ids[i] * matrix.row_stride))[0]]
            else:
                branches[i] = child[(<const uint16_t*>(cells + ids[i] * matrix.row_stride))[0]]
        memset(sizes, 0, n_children * sizeof(int32_t))
        if n_children == 2:
            for i in range(count):
                n_second += branches[i]
            sizes[0], sizes[1] = count - n_second, n_second
        else:
            for i in range(count):
                sizes[branches[i]] += 1
    segments = [np.empty(sizes[i] + 1, np.int32) for i in range(n_children)]
    for i in range(n_children):
        cursors[i] = <int32_t*>address(segments[i], 4)
    with nogil:
        if n_children == 2:
            halve(ids, branches, count, cursors[0], cursors[1])
        else:
            for i in range(count):
                cursors[branches[i]][0] = ids[i]
                cursors[branches[i]] += 1
    return [segments[i][: sizes[i]] for i in range(n_children)]


cdef inline void halve(
    const int32_t* ids, const uint16_t* branches, Py_ssize_t count, int32_t* first, int32_t* second
) noexcept nogil:
    """Each id is written to both lists, of which only one advances. So they need room for one more."""
    cdef Py_ssize_t i, n_second = 0
    for i in range(count):
        first[i - n_second] = second[n_second] = ids[i]
        n_second += branches[i]


def transpose(codes, by_column, Py_ssize_t start):
    """Write rows of codes into the uint16 matrix that has a row for each column, from `start` on."""
    cdef Matrix matrix = as_matrix(codes)
    cdef uint16_t* target = <uint16_t*>address(by_column, 2) + start
    cdef Py_ssize_t length = by_column.shape[1]
    with nogil:
        if matrix.cell_size == 1:
            transpose_codes(<const uint8_t*>matrix.cells, matrix.n_rows, matrix.n_columns, target, length)
        else:
            transpose_codes(<const uint16_t*>matrix.cells, matrix.n_rows, matrix.n_columns, target, length)


cdef void transpose_codes(
    const bin_code* codes, Py_ssize_t n_rows, Py_ssize_t n_columns, uint16_t* target, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t first = 0, row, column
    while first < n_rows:
        for column in range(n_columns):
            for row in range(first, min(first + TILE_ROWS, n_rows)):
                target[column * length + row] = codes[row * n_columns + column]
        first += TILE_ROWS
