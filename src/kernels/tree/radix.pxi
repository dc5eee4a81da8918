# A stable sort of items by key.

cdef enum:
    INSERTION_LIMIT = 24  # for so few items, clearing the buckets would take longer
    DIGIT_BITS = 11  # more buckets than this, all in use, overflow the first-level cache
    COUNTING_BITS = 16  # keys that differ in this few bits are counted into place in one pass


cdef inline int bit_length(uint64_t number) noexcept nogil:
    cdef int length = 0
    while number >> length:
        length += 1
    return length


cdef void insertion_sort(const Item* source, Item* target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, slot
    for i in range(count):
        slot = i
        while slot and key_of(target[slot - 1]) > key_of(source[i]):
            target[slot] = target[slot - 1]
            slot -= 1
        target[slot] = source[i]


cdef void sort_items(Item* source, Item* target, Py_ssize_t count, uint32_t* buckets) noexcept nogil:
    """Sort `source`, which is spoilt, into `target`. `buckets` has room for 2^COUNTING_BITS counts.

    Only the bits in which keys differ are sorted on, so small whole numbers take a single pass.
    """
    if count <= INSERTION_LIMIT:
        insertion_sort(source, target, count)
        return

    cdef uint32_t key, low = key_of(source[0]), high = low, first = low, varying = 0
    cdef Py_ssize_t i
    for i in range(count):
        key = key_of(source[i])
        low, high = min(low, key), max(high, key)
        varying |= key ^ first
    cdef int shift = bit_length(varying & (0 - varying)) - 1 if varying else 0
    cdef int bits = bit_length((high - low) >> shift)
    cdef int affordable = bit_length(count) + 1  # a few buckets for each item
    cdef int passes = 1
    if bits > min(COUNTING_BITS, affordable):
        passes = (bits - 1) // min(DIGIT_BITS, affordable) + 1
    cdef int digit_bits = (bits + passes - 1) // passes

    cdef Item* result = target
    for i in range(passes):
        sort_by_digit(source, target, count, buckets, low, shift + i * digit_bits, digit_bits)
        source, target = target, source
    if source != result:
        memcpy(result, source, count * sizeof(Item))


cdef void sort_by_digit(
    const Item* source, Item* target, Py_ssize_t count, uint32_t* buckets, uint32_t low, int shift, int bits
) noexcept nogil:
    cdef uint32_t mask = (1u << bits) - 1, total = 0, slot
    cdef Item origin = make_item(low, 0), item
    cdef Py_ssize_t i
    cdef uint32_t* bucket
    shift += 32
    memset(buckets, 0, (mask + 1) * sizeof(uint32_t))
    for i in range(count):
        bucket = buckets + (((source[i] - origin) >> shift) & mask)
        bucket[0] += 1
    for i in range(mask + 1):
        buckets[i], total = total, total + buckets[i]
    for i in range(count):
        item = source[i]
        bucket = buckets + (((item - origin) >> shift) & mask)
        slot = bucket[0]
        bucket[0] = slot + 1
        target[slot] = item
