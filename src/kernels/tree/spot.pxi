# Where few columns are drawn for each node, sorting those on the spot beats keeping all in order.

@cython.final
cdef class SpotSorter:
    """One thread's scratch space for one column of one node, read straight from X."""

    cdef Cells cells
    cdef Sorter sorter
    cdef Buffer values
    cdef Span sorted

    def __init__(self, problem):
        n_rows = len(problem.targets)
        self.cells, self.values = as_cells(problem.unsorted), Buffer()
        self.sorter = Sorter(np.empty(n_rows + 1, np.uint64), None, None, None, n_rows)

    cdef const Span* sort(self, const Node* node, const Span* span) except NULL nogil:
        """A copy of the span, with items that last until the next call."""
        cdef double* values = <double*>self.values.reserve(node.size * sizeof(double))
        cdef Column column
        cdef Py_ssize_t place
        for place in range(node.size):
            values[place] = read_cell(&self.cells, node.rows.ids[place], span.column)
        column.start = 0
        sort_column(self.sorter, <const double*>values, Source(node.size, NULL, NAN), &column)
        self.sorted = span[0]
        self.sorted.items, self.sorted.count = self.sorter.items, column.count
        return &self.sorted
