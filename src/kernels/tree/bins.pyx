"""Finds the distinct values of columns, and replaces each value by the code of its bin."""

include "memory.pxi"
include "items.pxi"
include "distinct.pxi"

cdef enum:
    SCANNED_ROWS = 2048  # their cache lines last from one column to the next
    TILE_ROWS = 512
    SQUARES_A_BIN = 8


def add_distinct(block, values, counts):
    """Extend each column's list, `values[j, :counts[j]]`, by the block's new values, until it is full."""
    cdef Matrix matrix = as_matrix(block)
    cdef double* lists = <double*>address(values, 8)
    cdef int32_t* lengths = <int32_t*>address(counts, 4)
    cdef Py_ssize_t room = values.shape[1], step = max(SCANNED_ROWS, 4 * room), first = 0, count, column
    cdef Py_ssize_t stride = matrix.row_stride // matrix.cell_size
    cdef Numberer numberer = Numberer(room - 1)
    cdef Buffer spare = Buffer()
    cdef uint16_t* numbers = <uint16_t*>spare.reserve(step * sizeof(uint16_t))
    cdef const char* cells
    with nogil:
        while first < matrix.n_rows:
            count = min(step, matrix.n_rows - first)
            for column in range(matrix.n_columns):
                if lengths[column] == room:
                    continue
                numberer.forget()
                number_values(numberer, <const double*>lists + column * room, 1, lengths[column], numbers)
                cells = matrix.cells + first * matrix.row_stride + column * matrix.column_stride
                if matrix.cell_size == 4:
                    number_values(numberer, <const float*>cells, stride, count, numbers)
                else:
                    number_values(numberer, <const double*>cells, stride, count, numbers)
                lengths[column] = numberer.n_values
                memcpy(lists + column * room, numberer.value_bits, numberer.n_values * sizeof(double))
            first += count


def share_out(ascending, Py_ssize_t n_bins):
    """The least and greatest value in each of up to `n_bins` bins of equal shares, then NaN for each.

    A value with more than a share counts as one, so that the others still get all the remaining bins.
    """
    ends = np.full((2, n_bins + 1), np.nan)
    cdef const double* values = <double*>address(ascending, 8)
    cdef double* lows = <double*>address(ends, 8)
    cdef double* highs = lows + n_bins + 1
    cdef Py_ssize_t count = len(ascending), n_runs = 0, n_heavy = 0, known_heavy = -1, n_light, used = 0, i
    cdef Buffer spare = Buffer()
    cdef Py_ssize_t* starts = <Py_ssize_t*>spare.reserve((count + 1) * sizeof(Py_ssize_t))
    cdef double share = <double>count / n_bins, passed = 0, reach = 0, size
    for i in range(count):
        starts[n_runs] = i
        n_runs += i == 0 or values[i] != values[i - 1]
    starts[n_runs] = count
    while n_heavy > known_heavy:
        known_heavy, n_heavy, n_light = n_heavy, 0, count
        for i in range(n_runs):
            if starts[i + 1] - starts[i] > share:
                n_heavy, n_light = n_heavy + 1, n_light - (starts[i + 1] - starts[i])
        share = <double>n_light / (n_bins - n_heavy)
    for i in range(n_runs):
        size = min(starts[i + 1] - starts[i], share)
        if passed + size / 2 >= reach and used < n_bins:  # a value goes where its middle falls
            lows[used], used = values[starts[i]], used + 1
            reach = used * share
        highs[used - 1], passed = values[starts[i]], passed + size
    return ends[:, : used + 1]


# An even grid over a column's edges says nearly where a value lies among them; bisection does the rest.
cdef struct Search:
    double origin, density, last_square
    int64_t edges, grid  # where the column's are
    int32_t reach  # half of a power of two that exceeds the edges in any square
    int32_t missing_code


SEARCH = np.dtype(
    [(name, "f8") for name in ("origin", "density", "last_square")]
    + [("edges", "i8"), ("grid", "i8"), ("reach", "i4"), ("missing_code", "i4")]
)


cdef inline int32_t square_of(const Search* search, double value) noexcept nogil:
    """It never falls as the value rises. NaN is in the first."""
    value = (value - search.origin) * search.density
    value = value if value > 0 else 0
    return <int32_t>(value if value < search.last_square else search.last_square)


def plan_searches(edges, code_bounds, n_bins):
    """Return what `encode` needs, given the upper edge of each code's bin."""
    plans, padded = np.zeros(len(n_bins), SEARCH), np.full(3 * len(edges), np.inf)
    grids = np.zeros(SQUARES_A_BIN * len(edges), np.uint16)  # how many edges lie in earlier squares
    cdef Search* search = <Search*>address(plans, sizeof(Search))
    cdef const double* own
    cdef uint16_t* grid
    cdef Py_ssize_t first, n_edges, n_squares, i, crowd
    for first, count in zip(code_bounds.tolist(), n_bins.tolist()):
        n_edges, n_squares = max(count - 1, 0), SQUARES_A_BIN * max(count, 1)
        own = <double*>address(edges, 8) + first
        search[0] = Search(own[0], 0, n_squares - 1, 3 * first, SQUARES_A_BIN * first, 0, count)
        if n_edges > 1 and n_squares / (own[n_edges - 1] - own[0]) < INFINITY:
            search.density = n_squares / (own[n_edges - 1] - own[0])
        memcpy(<double*>address(padded, 8) + search.edges, own, n_edges * sizeof(double))
        grid = <uint16_t*>address(grids, 2) + search.grid
        for i in range(n_edges):
            grid[square_of(search, own[i])] += 1
        n_edges = 0
        for i in range(n_squares):
            crowd, grid[i] = grid[i], n_edges
            n_edges += crowd
            while 2 * search.reach <= crowd and crowd:
                search.reach = max(2 * search.reach, 1)
        search += 1
    return plans, padded, grids


def encode(block, codes, plans, padded, grids):
    """Write for each cell how many of its column's edges lie below it. Returns False if one is infinite."""
    cdef Matrix matrix = as_matrix(block), out = as_matrix(codes)
    cdef const Search* searches = <Search*>address(plans, sizeof(Search))
    cdef const double* edges = <double*>address(padded, 8)
    cdef const uint16_t* grid = <uint16_t*>address(grids, 2)
    cdef double values[TILE_ROWS]
    cdef int32_t found[TILE_ROWS]
    cdef Py_ssize_t first = 0, count, column
    cdef bint finite = True
    with nogil:
        while first < matrix.n_rows:
            count = min(TILE_ROWS, matrix.n_rows - first)
            for column in range(matrix.n_columns):
                read_column(&matrix, first, count, column, values)
                finite &= search_edges(searches[column], edges, grid, values, count, found)
                write_column(&out, first, count, column, found)
            first += count
    return finite


cdef inline void read_column(
    const Matrix* matrix, Py_ssize_t first, Py_ssize_t count, Py_ssize_t column, double* values
) noexcept nogil:
    cdef Py_ssize_t i, stride = matrix.row_stride
    cdef const char* cells = matrix.cells + first * stride + column * matrix.column_stride
    if matrix.cell_size == 4:
        for i in range(count):
            values[i] = (<const float*>(cells + i * stride))[0]
    else:
        for i in range(count):
            values[i] = (<const double*>(cells + i * stride))[0]


cdef inline void write_column(
    const Matrix* matrix, Py_ssize_t first, Py_ssize_t count, Py_ssize_t column, const int32_t* codes
) noexcept nogil:
    cdef Py_ssize_t i, stride = matrix.row_stride
    cdef char* cells = <char*>matrix.cells + first * stride + column * matrix.column_stride
    if matrix.cell_size == 1:
        for i in range(count):
            (<uint8_t*>(cells + i * stride))[0] = codes[i]
    else:
        for i in range(count):
            (<uint16_t*>(cells + i * stride))[0] = codes[i]


cdef inline bint search_edges(
    Search search, const double* edges, const uint16_t* grid, const double* values, Py_ssize_t count,
    int32_t* found,
) noexcept nogil:
    """Each step is a loop of its own, so that the searches overlap. Returns False if a value is infinite."""
    cdef Py_ssize_t i
    cdef int32_t step = search.reach
    cdef uint64_t bits, carries = 0
    cdef bint finite = True
    edges, grid = edges + search.edges, grid + search.grid
    for i in range(count):
        found[i] = square_of(&search, values[i])
        memcpy(&bits, values + i, 8)
        carries |= (bits << 1 >> 1) + (<uint64_t>1 << 52)  # into the sign, from an exponent of all ones
    for i in range(count):
        found[i] = grid[found[i]]
    while step:
        for i in range(count):
            found[i] += step * (values[i] > edges[found[i] + step - 1])
        step >>= 1
    for i in range(count if carries >> 63 else 0):
        finite &= fabs(values[i]) != INFINITY
        found[i] += (search.missing_code - found[i]) * (values[i] != values[i])
    return finite
