# The distinct values of a column, numbered as they are met.

cdef enum:
    FEWEST_HASH_BITS = 14
    SMALL_NUMBER = 1 << (FEWEST_HASH_BITS - 1)


cdef class Numberer:
    """One thread's scratch space, for up to `most_values` values and the one that is too many."""

    cdef int32_t most_values, n_values
    cdef int hash_bits
    cdef int32_t* table  # by hash, a value's number plus one
    cdef int32_t* slots  # by number, as are the next two
    cdef int32_t* examples
    cdef uint64_t* value_bits
    cdef object arrays

    def __init__(self, int32_t most_values):
        self.most_values = most_values
        self.hash_bits = max(FEWEST_HASH_BITS, int(4 * most_values - 1).bit_length())  # 3/4 stays empty
        table, by_number = np.zeros(1 << self.hash_bits, np.int32), np.empty((3, most_values + 1))
        self.arrays, self.table = (table, by_number), <int32_t*>address(table, 4)
        self.slots, self.examples = <int32_t*>address(by_number[0], 8), <int32_t*>address(by_number[1], 8)
        self.value_bits = <uint64_t*>address(by_number[2], 8)

    cdef void forget(self) noexcept nogil:
        cdef int32_t number
        for number in range(self.n_values):
            self.table[self.slots[number]] = 0
        self.n_values = 0


cdef inline uint64_t scatter(uint64_t bits, int hash_bits) noexcept nogil:
    return ((bits ^ (bits >> 32)) * GOLDEN_RATIO) >> (64 - hash_bits)


cdef bint number_values(
    Numberer numberer, const real* values, Py_ssize_t stride, Py_ssize_t n_rows, uint16_t* numbers
) noexcept nogil:
    """Write the number of each row's value. Gives up, and returns False, if there are too many."""
    cdef int32_t* table = numberer.table
    cdef uint64_t* value_bits = numberer.value_bits
    cdef int hash_bits = numberer.hash_bits
    cdef uint64_t bits, slot, mask = (1 << hash_bits) - 1
    cdef Py_ssize_t row
    cdef int32_t number
    cdef double value
    for row in range(n_rows):
        value = values[row * stride]
        value = value + 0.0 if value == value else NAN  # one zero, and one NaN
        memcpy(&bits, &value, 8)
        if fabs(value) < SMALL_NUMBER and value == <int64_t>value:  # a slot each spares these collisions
            slot = <uint64_t><int64_t>value & mask
        else:
            slot = scatter(bits, hash_bits)
        number = table[slot] - 1
        while number >= 0 and value_bits[number] != bits:
            slot = (slot + (scatter(bits, hash_bits) | 1)) & mask
            number = table[slot] - 1
        if number < 0:
            number = numberer.n_values
            table[slot] = numberer.n_values = number + 1
            numberer.slots[number], numberer.examples[number], value_bits[number] = slot, row, bits
            if number == numberer.most_values:
                return False
        numbers[row] = number
    return True
