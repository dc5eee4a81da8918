# A column of few values is not sorted. Each row gets a code, the rank of its value, for large nodes to count.

cdef enum:
    MOST_CODES = 1 << 12

CODES_A_COLUMN = MOST_CODES


@cython.final
cdef class Coder(Numberer):
    cdef uint16_t ranks[MOST_CODES + 1]  # by number
    cdef Group order[MOST_CODES + 1]

    cdef bint rank_values(self, Column* column, Item* items, Py_ssize_t n_rows, double common) noexcept nogil:
        """Turn the numbers that `number_values` left into codes. Returns False if a value is infinite."""
        cdef uint16_t* codes = <uint16_t*>(items + column.start)
        cdef int32_t number, rank
        cdef Py_ssize_t row
        cdef double value
        for number in range(self.n_values):
            memcpy(&value, self.value_bits + number, 8)
            if fabs(value) == INFINITY:
                return False
            self.order[number] = Group(value if value == value else INFINITY, number, 0)
        sort_groups(self.order, self.n_values)

        column.count, column.n_codes = 1, self.n_values
        column.examples = column.start + n_rows * sizeof(uint16_t) // sizeof(Item) + 1
        column.common_value, column.common_key, column.missing_code = common, self.n_values, self.n_values
        for rank in range(self.n_values):
            number = self.order[rank].start
            self.ranks[number], items[column.examples + rank] = rank, self.examples[number]
            if self.order[rank].score == common:
                column.common_key = rank
            if self.order[rank].score == INFINITY:
                column.missing_code = rank
        for row in range(n_rows):
            codes[row] = self.ranks[codes[row]]
        return True
