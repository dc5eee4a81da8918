# How far a node's numbers lie from their mean.

cdef inline Py_ssize_t heaviest(const double* weights, const int32_t* ids, Py_ssize_t size) noexcept nogil:
    """Where to measure a mean from: a light row's y may be so far off that the mean is lost in rounding.

    The weights are those of the rows `ids` or, without those, in order.
    """
    cdef Py_ssize_t place, best = 0
    cdef double weight, most = 0
    for place in range(size if weights else 0):
        weight = weights[ids[place] if ids else place]
        if weight > most:
            best, most = place, weight
    return best


cdef inline double half_deviance(double seen, double expected) noexcept nogil:
    """seen·log(seen/expected) − (seen − expected), in a form that keeps its digits when the two are close."""
    if seen == 0:
        return expected
    cdef double ratio = seen / expected
    return expected * (ratio * log(ratio) - (ratio - 1)) if expected else INFINITY
