# Groups of rows, to be put in order of a score.

cdef enum:
    FEW_GROUPS = 48  # up to this many, insertion beats qsort


cdef struct Group:
    double score
    int32_t start, count


cdef inline bint precedes(const Group* a, const Group* b) noexcept nogil:
    return a.score < b.score or (a.score == b.score and a.start < b.start)


cdef int compare_groups(const void* a, const void* b) noexcept nogil:
    return precedes(<const Group*>b, <const Group*>a) - precedes(<const Group*>a, <const Group*>b)


cdef void sort_groups(Group* groups, Py_ssize_t count) noexcept nogil:
    """By score, then by start."""
    cdef Py_ssize_t i, slot
    cdef Group group
    if count > FEW_GROUPS:
        qsort(groups, count, sizeof(Group), compare_groups)
        return
    for i in range(1, count):
        group, slot = groups[i], i
        while slot and precedes(&group, groups + slot - 1):
            groups[slot] = groups[slot - 1]
            slot -= 1
        groups[slot] = group
