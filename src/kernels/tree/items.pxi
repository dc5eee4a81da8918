# A sorted column is a list of items, one for each row that does not hold the column's common value.

# The high half is a key, ordered as the values are; the low half is the row's place in its node.
ctypedef uint64_t Item

cdef extern from *:
    const uint32_t ZERO_KEY "0x80000000u"
    const uint32_t MISSING_KEY "0xFF800000u"  # where infinity would be, had it not been refused
    const uint64_t GOLDEN_RATIO "0x9E3779B97F4A7C15ull"  # as a multiplier, it scatters any keys


cdef struct Column:
    int64_t start  # where its items or codes are
    double common_value
    uint32_t common_key
    int32_t count
    # For a coded column; `n_codes` is 0 for any other. A code that it lacks is given as `n_codes`.
    int64_t examples  # where the list of a row for each code is
    int64_t first_code  # how many codes the columns before it have
    uint32_t n_codes, missing_code


COLUMN = np.dtype(
    [("start", "i8"), ("common_value", "f8"), ("common_key", "u4"), ("count", "i4")]
    + [("examples", "i8"), ("first_code", "i8"), ("n_codes", "u4"), ("missing_code", "u4")]
)


cdef inline uint32_t key_of(Item item) noexcept nogil:
    return <uint32_t>(item >> 32)


cdef inline uint32_t place_of(Item item) noexcept nogil:
    return <uint32_t>item


cdef inline Item make_item(uint32_t key, uint32_t place) noexcept nogil:
    return (<Item>key << 32) | place


cdef inline uint32_t to_key(float value) noexcept nogil:
    """Sign and magnitude as one ordered integer. Both zeros agree, and round numbers end in zero bits."""
    cdef uint32_t bits
    memcpy(&bits, &value, 4)
    cdef uint32_t sign = <uint32_t>(<int32_t>bits >> 31)
    cdef uint32_t key = ZERO_KEY + (((bits & ~ZERO_KEY) ^ sign) - sign)
    return key if value == value else MISSING_KEY


cdef inline float from_key(uint32_t key) noexcept nogil:
    cdef uint32_t bits = key - ZERO_KEY if key >= ZERO_KEY else (ZERO_KEY - key) | ZERO_KEY
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef inline int32_t count_below(const Item* items, int32_t count, uint32_t key) noexcept nogil:
    """How many of the sorted items have a key less than `key`."""
    cdef int32_t low = 0, half
    if count == 0 or key_of(items[0]) >= key:
        return 0
    if key_of(items[count - 1]) < key:
        return count
    while count > 1:
        half = count >> 1
        low += half if key_of(items[low + half]) < key else 0
        count -= half
    return low + 1


cdef inline int32_t run_length(const Item* items, int32_t count) noexcept nogil:
    """How many of the sorted items share the first one's key."""
    cdef int64_t reach = 1
    while reach < count and key_of(items[reach]) == key_of(items[0]):
        reach *= 4
    return count_below(items, <int32_t>min(reach, count), key_of(items[0]) + 1)
