# A column of few values is not sorted. Each row gets a code, the rank of its value, for large nodes to count.

cdef enum:
    HASH_BITS = 14
    MOST_CODES = 1 << (HASH_BITS - 2)  # the hash table stays three quarters empty

CODES_A_COLUMN = MOST_CODES


@cython.final
cdef class Coder:
    """One thread's scratch space for the distinct values of a column, numbered as they are met."""

    cdef int32_t most_codes, n_values
    cdef uint16_t table[1 << HASH_BITS]  # by hash, a value's number plus one; zero between uses
    cdef uint16_t slots[MOST_CODES + 1]  # by number, as are the next three
    cdef uint64_t value_bits[MOST_CODES + 1]
    cdef int32_t examples[MOST_CODES + 1]
    cdef uint16_t ranks[MOST_CODES + 1]
    cdef Group order[MOST_CODES + 1]

    def __init__(self, int32_t most_codes):
        self.most_codes = most_codes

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


cdef inline uint64_t scatter(uint64_t bits) noexcept nogil:
    return ((bits ^ (bits >> 32)) * GOLDEN_RATIO) >> (64 - HASH_BITS)


cdef inline uint64_t first_slot(double value, uint64_t bits) noexcept nogil:
    """Small whole numbers have a slot each, which spares them collisions."""
    if fabs(value) < 1 << (HASH_BITS - 1) and value == <int64_t>value:
        return <uint64_t><int64_t>value % (1 << HASH_BITS)
    return scatter(bits)


cdef bint number_values(Coder coder, const real* values, Py_ssize_t n_rows, uint16_t* numbers) noexcept nogil:
    """Write the number of each row's value. Gives up, and returns False, if there are too many."""
    cdef Py_ssize_t row
    cdef int32_t count = 0, number
    cdef uint64_t bits, slot
    cdef double value
    for row in range(n_rows):
        value = values[row] + 0.0 if values[row] == values[row] else NAN  # one zero, and one NaN
        memcpy(&bits, &value, 8)
        slot = first_slot(value, bits)
        number = coder.table[slot] - 1
        while number >= 0 and coder.value_bits[number] != bits:
            slot = (slot + (scatter(bits) | 1)) % (1 << HASH_BITS)
            number = coder.table[slot] - 1
        if number < 0:
            number, count = count, count + 1
            coder.table[slot], coder.slots[number] = count, slot
            coder.value_bits[number], coder.examples[number] = bits, row
            if count > coder.most_codes:
                break
        numbers[row] = number
    for number in range(count):
        coder.table[coder.slots[number]] = 0
    coder.n_values = count
    return count <= coder.most_codes
