# The columns that `max_features` lets a node search.

@cython.final
cdef class Lottery:
    """Draws among all columns, constant ones too, as scikit-learn does.

    The outcome follows from the node's seed alone, and not from which columns are known to be constant.
    """

    cdef int64_t n_columns, n_drawn, round
    cdef int64_t* drawn_in  # for each column, the last round that drew it
    cdef object arrays

    def __init__(self, int64_t n_columns, int64_t n_drawn):
        self.n_columns, self.n_drawn, self.arrays = n_columns, n_drawn, np.zeros(n_columns, np.int64)
        self.drawn_in = <int64_t*>address(self.arrays, 8)

    cdef void draw(self, Node* node) noexcept nogil:
        """Floyd's sampling, of the columns to search or, if those are fewer, of the others."""
        cdef uint64_t seed = scramble(node.seed, -1)
        cdef int64_t count = min(self.n_drawn, self.n_columns - self.n_drawn), last, column
        cdef int32_t position
        cdef Span* span
        self.round += 1
        for last in range(self.n_columns - count, self.n_columns):
            column = <int64_t>(uniform(seed, last) * (last + 1))
            self.drawn_in[last if self.drawn_in[column] == self.round else column] = self.round
        for position in range(node.n_spans):
            span = node.spans + position
            span.drawn = (self.drawn_in[span.column] == self.round) == (count == self.n_drawn)


cdef Span* draw_another(Node* node) noexcept nogil:
    """One of the spans that may still vary, or NULL if there is none."""
    cdef uint64_t seed = scramble(scramble(node.seed, -1), -1), ticket, lowest = 0
    cdef Span* winner = NULL
    cdef int32_t position
    for position in range(node.n_spans):
        ticket = scramble(seed, node.spans[position].column)
        if node.spans[position].count and (ticket < lowest or not winner):
            winner, lowest = node.spans + position, ticket
    return winner
