# Reading single cells of X, dense or CSR.

cdef struct Cells:
    const char* values
    Py_ssize_t n_rows, n_columns, row_stride, column_stride, cell_size
    const int64_t* bounds  # of each row of a CSR matrix; NULL if dense
    const int32_t* columns


cdef Cells as_cells(object rows) except *:
    """`rows` is a 2-D float array, or a CSR matrix as its values, int32 columns and int64 bounds."""
    cdef Matrix dense
    if type(rows) is not tuple:
        dense = as_matrix(rows)
        return Cells(
            dense.cells, dense.n_rows, dense.n_columns, dense.row_stride, dense.column_stride,
            dense.cell_size, NULL, NULL,
        )
    values, columns, bounds = rows
    return Cells(
        <char*>address(values, values.itemsize), len(bounds) - 1, 0, 0, 0, values.itemsize,
        <int64_t*>address(bounds, 8), <int32_t*>address(columns, 4),
    )


cdef inline double read_number(const Cells* cells, const char* cell) noexcept nogil:
    return (<const float*>cell)[0] if cells.cell_size == 4 else (<const double*>cell)[0]


cdef inline double read_cell(const Cells* cells, Py_ssize_t row, int32_t column) noexcept nogil:
    cdef const char* cell = cells.values + row * cells.row_stride + column * cells.column_stride
    cdef int64_t position
    if cells.bounds:
        position = find(cells.columns, cells.bounds[row], cells.bounds[row + 1], column)
        if position < 0:
            return 0
        cell = cells.values + position * cells.cell_size
    return read_number(cells, cell)


cdef inline int64_t find(
    const int32_t* ascending, int64_t start, int64_t stop, int32_t wanted
) noexcept nogil:
    """The position of `wanted` in `ascending[start:stop]`, or -1."""
    cdef int64_t count = stop - start, half
    while count > 1:
        half = count >> 1
        start += half if ascending[start + half] <= wanted else 0
        count -= half
    return start if count and ascending[start] == wanted else -1


cdef inline bint any_infinite(const real* values, Py_ssize_t count) noexcept nogil:
    """Looks at 32-bit words, as baseline vector code can. A float64's low word may give a false alarm."""
    cdef const uint32_t* words = <const uint32_t*>values
    cdef uint32_t infinity = 0xFF000000u if real is float else 0xFFE00000u, hits = 0  # without the sign
    cdef Py_ssize_t i
    for i in range(count if real is float else 2 * count):
        hits |= 0 - <uint32_t>(words[i] << 1 == infinity)
    for i in range(count if hits else 0):
        if fabs(values[i]) == INFINITY:
            return True
    return False


cdef inline bint has_infinity(const Cells* cells, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """Whether these rows hold infinity. Reading them also brings them into the cache, in order."""
    cdef const char* start = cells.values + first * cells.row_stride
    cdef Py_ssize_t n_lines = count, length = cells.n_columns, stride = cells.row_stride, line
    cdef bint found = False
    if cells.bounds:
        start = cells.values + cells.bounds[first] * cells.cell_size
        n_lines, length = 1, cells.bounds[first + count] - cells.bounds[first]
    elif cells.column_stride != cells.cell_size:
        n_lines, length, stride = cells.n_columns, count, cells.column_stride
    elif stride == length * cells.cell_size:
        n_lines, length = 1, count * length
    for line in range(n_lines):
        if cells.cell_size == 4:
            found |= any_infinite(<float*>start, length)
        else:
            found |= any_infinite(<double*>start, length)
        start += stride
    return found
