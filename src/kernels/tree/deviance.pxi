cdef inline double half_deviance(double seen, double expected) noexcept nogil:
    """seen·log(seen/expected) − (seen − expected), in a form that keeps its digits when the two are close."""
    if seen == 0:
        return expected
    cdef double ratio = seen / expected
    return expected * (ratio * log(ratio) - (ratio - 1)) if expected else INFINITY
