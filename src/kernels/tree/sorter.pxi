# Sorts each column of a table once, into the items that growth keeps in order.

from libc.float cimport FLT_MAX

cdef enum:
    SAMPLE_SIZE = 16
    COMMON_COUNT = 4  # a value met this often in the sample is left out of the column
    DOMINANT_COUNT = 7  # and one met this often leaves too few items for counting to pay
    TILE_ROWS = 128


cdef struct Source:
    Py_ssize_t count
    const int32_t* rows  # the row of each value; NULL if they are all there, in order
    double common  # NaN to leave nothing out


cdef double find_common(const real* values, Py_ssize_t count, bint* is_dominant) noexcept nogil:
    """A frequent value, or NaN. The guess decides how much work is saved, never the tree."""
    cdef Py_ssize_t spacing = count // SAMPLE_SIZE, i, j
    cdef int most = COMMON_COUNT - 1, matches
    cdef double common = NAN
    for i in range(SAMPLE_SIZE if spacing > 1 else 0):
        matches = 0
        for j in range(i, SAMPLE_SIZE):
            matches += values[i * spacing] == values[j * spacing]
        if matches > most:
            most, common = matches, values[i * spacing]
    is_dominant[0] = most >= DOMINANT_COUNT
    return common


cdef inline uint32_t nearest_key(real value) noexcept nogil:
    if real is double:
        if fabs(value) > FLT_MAX:
            value = FLT_MAX if value > 0 else -FLT_MAX
    return to_key(<float>value)


cdef inline uint64_t wide_key(double value) noexcept nogil:
    cdef uint64_t bits, top = <uint64_t>1 << 63
    memcpy(&bits, &value, 8)
    return top - (bits - top) if bits >= top else top + bits


cdef void transpose(const Matrix* block, real* columns) noexcept nogil:
    cdef Py_ssize_t first = 0, row, column, n_rows = block.n_rows, stride = block.row_stride
    cdef const char* cells
    while first < n_rows:
        for column in range(block.n_columns):
            cells = block.cells + column * block.column_stride
            for row in range(first, min(first + TILE_ROWS, n_rows)):
                columns[column * n_rows + row] = (<const real*>(cells + row * stride))[0]
        first += TILE_ROWS


@cython.final
cdef class Sorter:
    """One thread's scratch space for filling `items` and `columns`.

    `places` gives each row's place in the root, or -1 to leave the row out; None keeps every row.
    A method sorts the columns from `first` on into the items from `start` on, and returns False if
    it meets infinity. A column needs room for one item more than it has values. A dense column with
    at most `most_codes` distinct values is coded instead.
    """

    cdef object arrays
    cdef Item* items
    cdef Item* spare
    cdef Column* columns
    cdef const int32_t* places
    cdef const int32_t* n_levels
    cdef uint32_t* buckets
    cdef object tile
    cdef Coder coder

    def __init__(self, items, columns, n_levels, places, Py_ssize_t n_rows, int32_t most_codes=0):
        spare, buckets = np.empty(n_rows + 1, np.uint64), np.empty(1 << COUNTING_BITS, np.uint32)
        self.arrays = items, columns, n_levels, places, spare, buckets
        self.items = <Item*>address(items, sizeof(Item))
        self.spare = <Item*>address(spare, sizeof(Item))
        self.columns = <Column*>address(columns, sizeof(Column))
        self.n_levels = <int32_t*>address(n_levels, 4)
        self.places = <int32_t*>address(places, 4)
        self.buckets = <uint32_t*>address(buckets, 4)
        self.tile = np.empty(0, np.uint8)
        self.coder = Coder(most_codes) if most_codes else None

    def sort_dense(self, block, Py_ssize_t first, int64_t start):
        cdef Matrix matrix = as_matrix(block)
        cdef bint finite
        if matrix.row_stride != matrix.cell_size and len(self.tile) < block.nbytes:
            self.tile = np.empty(block.nbytes, np.uint8)
        cdef void* tile = address(self.tile, 1)
        with nogil:
            if matrix.cell_size == 4:
                finite = sort_block(self, matrix, <float*>tile, first, start)
            else:
                finite = sort_block(self, matrix, <double*>tile, first, start)
        return finite

    def sort_sparse(self, values, rows, bounds, Py_ssize_t first, int64_t start):
        """Column j holds `values[bounds[j]:bounds[j + 1]]`, in those `rows`, and zero elsewhere."""
        cdef Py_ssize_t size = values.itemsize, j, n_columns = len(bounds) - 1
        cdef const char* cells = <char*>address(values, size)
        cdef const int32_t* row_ids = <int32_t*>address(rows, 4)
        cdef const int64_t* edges = <int64_t*>address(bounds, 8)
        cdef Source source
        cdef Column* column
        cdef bint finite = True
        with nogil:
            for j in range(n_columns):
                column = self.columns + first + j
                column.start = start
                source = Source(edges[j + 1] - edges[j], row_ids + edges[j], 0)
                if size == 4:
                    finite &= sort_column(self, <const float*>cells + edges[j], source, column)
                else:
                    finite &= sort_column(self, <const double*>cells + edges[j], source, column)
                start = column.start + column.count
        return finite

    cdef void separate(self, Item* items, int32_t count, const double* values, Source source) noexcept nogil:
        """Order the values that share a float32, and raise keys until distinct values have distinct ones."""
        cdef int32_t first = 0, length, i
        cdef uint32_t nearest, key = 0
        cdef uint64_t wide, previous = 0
        cdef int shift
        while first < count:
            nearest, length = key_of(items[first]), 1
            while first + length < count and key_of(items[first + length]) == nearest:
                length += 1
            for shift in range(0, 64 if length > 1 else 0, 32):
                for i in range(length):
                    wide = wide_key(value_of(items[first + i], values, source))
                    self.spare[i] = make_item(<uint32_t>(wide >> shift), place_of(items[first + i]))
                sort_items(self.spare, items + first, length, self.buckets)
            for i in range(first, first + length):
                wide = wide_key(value_of(items[i], values, source)) if length > 1 else 0
                if i == first or wide != previous:
                    key = max(key + 1, min(nearest, MISSING_KEY - <uint32_t>(count - i)))
                items[i], previous = make_item(key, place_of(items[i])), wide
            first += length

    cdef int32_t assign_places(self, Item* items, int32_t count, const int32_t* rows) noexcept nogil:
        """Turn positions among the values into places in the root. Returns how many items are left."""
        cdef int32_t i, place, kept = 0
        for i in range(count):
            place = rows[place_of(items[i])] if rows else <int32_t>place_of(items[i])
            if self.places:
                place = self.places[place]
            items[kept] = make_item(key_of(items[i]), place)
            kept += place >= 0
        return kept


cdef inline double value_of(Item item, const double* values, Source source) noexcept nogil:
    return values[place_of(item)] if place_of(item) < source.count else source.common


cdef bint sort_block(Sorter sorter, Matrix block, real* tile, Py_ssize_t first, int64_t start) noexcept nogil:
    cdef const real* values
    cdef Column* column
    cdef Py_ssize_t j
    cdef double common
    cdef bint is_dominant = False, may_code
    if block.row_stride != block.cell_size:
        transpose(&block, tile)
        block.cells, block.column_stride = <char*>tile, block.n_rows * sizeof(real)
    for j in range(block.n_columns):
        values = <const real*>(block.cells + j * block.column_stride)
        column = sorter.columns + first + j
        column.start = start
        common = NAN if sorter.n_levels[first + j] else find_common(values, block.n_rows, &is_dominant)
        may_code = sorter.coder is not None and not (is_dominant and common == common)
        if may_code:
            sorter.coder.forget()
            may_code = number_values(sorter.coder, values, 1, block.n_rows, <uint16_t*>(sorter.items + start))
        if may_code:
            if not sorter.coder.rank_values(column, sorter.items, block.n_rows, common):
                return False
            start = column.examples + column.n_codes
        else:
            if not sort_column(sorter, values, Source(block.n_rows, NULL, common), column):
                return False
            start = column.start + column.count
    return True


cdef bint sort_column(Sorter sorter, const real* values, Source source, Column* column) noexcept nogil:
    cdef Item* items = sorter.items + column.start
    cdef Item* unsorted = sorter.spare
    cdef real value, common = <real>source.common
    cdef bint has_common = common == common, infinite = False, rounded = <float>common != common
    cdef Py_ssize_t i, count = has_common, position = 0

    # One stand-in for the common value is sorted along, to be given a key like any other.
    unsorted[0] = make_item(nearest_key(common), source.count)
    rounded &= has_common
    for i in range(source.count):
        value = values[i]
        unsorted[count] = make_item(nearest_key(value), i)
        count += value != common
        infinite |= fabs(value) == INFINITY
        if real is double:
            rounded |= fabs(<float>value - value) > 0
    sort_items(unsorted, items, count, sorter.buckets)
    if real is double:
        if rounded:
            sorter.separate(items, count_below(items, count, MISSING_KEY), values, source)

    column.common_value, column.common_key = common, 0
    if has_common:
        while place_of(items[position]) != source.count:
            position += 1
        column.common_key = key_of(items[position])
        memmove(items + 1, items, position * sizeof(Item))
        items, count = items + 1, count - 1
        column.start += 1
    column.count = sorter.assign_places(items, count, source.rows) if source.rows or sorter.places else count
    return not infinite
