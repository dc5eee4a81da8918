"""Sends rows down a fitted tree."""

include "memory.pxi"
include "cells.pxi"
include "records.pxi"

cdef extern from "<math.h>" nogil:
    bint isgreater(double, double)  # unlike >, it can share one comparison with the next
    bint isunordered(double, double)

cdef enum:
    ROWS_IN_FLIGHT = 128  # their steps are independent, so the processor overlaps the loads
    STEPS_A_ROUND = 3  # between looks for rows that have landed
    LONGEST_ROUND = 24
    FEWEST_IN_FLIGHT = 4
    CACHE_LINE = 64
    ROWS_WITH_THE_GIL = 16  # letting go of it would take longer than these do
    NOWHERE = -1  # as a child: for a missing value, all children; for a category, none


cdef struct Step:
    double threshold  # NaN where the test is on categories
    int32_t column
    int32_t right  # the left child is the next node; a leaf leads right, to itself


cdef struct Visit:
    int32_t node
    double share


@cython.final
cdef class Walker:
    """A tree's tests, packed for the walk. Rows are as `as_cells` takes them, adjacent along one axis."""

    cdef object arrays
    cdef Step* steps
    cdef const int32_t* ends  # the node after the last below each node
    cdef const int32_t* missing_child
    cdef const int32_t* unseen_child
    cdef const int32_t* route_level
    cdef const int32_t* route_child
    cdef const int64_t* route_bounds
    cdef const int64_t* value_bounds
    cdef const int32_t* value_slot
    cdef const double* values
    cdef const double* weights
    cdef bint has_dead_ends  # tests at which a row can stop
    cdef int32_t first_round  # the steps that a training row took, on average
    cdef Py_ssize_t n_columns

    def __init__(self, nodes, ends, n_columns):
        steps = np.empty((len(ends), sizeof(Step)), np.uint8)
        self.arrays, self.n_columns = (nodes, ends, steps), n_columns
        self.steps, self.ends = <Step*>address(steps, 1), <int32_t*>address(ends, 4)
        self.missing_child = <int32_t*>address(nodes.missing_child, 4)
        self.unseen_child = <int32_t*>address(nodes.unseen_child, 4)
        self.route_bounds = <int64_t*>address(nodes.route_bounds, 8)
        self.route_level = <int32_t*>address(nodes.route_level, 4)
        self.route_child = <int32_t*>address(nodes.route_child, 4)
        self.value_bounds = <int64_t*>address(nodes.value_bounds, 8)
        self.value_slot = <int32_t*>address(nodes.value_slot, 4)
        self.values, self.weights = <double*>address(nodes.value, 8), <double*>address(nodes.weight, 8)

        cdef const int32_t* columns = <int32_t*>address(nodes.column, 4)
        cdef const double* thresholds = <double*>address(nodes.threshold, 8)
        cdef int32_t node
        cdef double steps_taken = 0.5
        for node in range(len(ends)):
            self.steps[node] = Step(-INFINITY, 0, node)
            if columns[node] >= 0:
                self.steps[node] = Step(thresholds[node], columns[node], self.ends[node + 1])
                self.has_dead_ends |= self.missing_child[node] == NOWHERE
                steps_taken += self.weights[node] / self.weights[0]
        self.first_round = <int32_t>steps_taken if 0 < steps_taken < LONGEST_ROUND else LONGEST_ROUND

    def apply(self, rows, reached):
        """Write the node at which each row ends. Returns False if a cell is infinite."""
        cdef Cells cells = as_cells(rows)
        cdef int64_t* nodes = <int64_t*>address(reached, 8)
        cdef bint finite
        if cells.n_rows <= ROWS_WITH_THE_GIL:
            return self.walk(&cells, nodes, NULL)
        zeros = np.zeros(self.n_columns if cells.bounds else 0)
        cdef double* scratch = <double*>address(zeros, 8)
        with nogil:
            finite = self.walk(&cells, nodes, scratch)
        return finite

    def add_values(self, rows, reached, totals):
        """Add the values of the nodes that `apply` gave to `totals`, a row of slots for each row.

        A row that ended on a missing value goes on to every child, in proportion to their weights.
        """
        cdef Cells cells = as_cells(rows)
        cdef const int64_t* nodes = <int64_t*>address(reached, 8)
        cdef double* total = <double*>address(totals, 8)
        cdef Py_ssize_t row, n_slots = totals.shape[1]
        cdef Buffer waiting = Buffer()
        with nogil:
            for row in range(cells.n_rows):
                if self.is_test(nodes[row]):
                    self.blend(&cells, row, nodes[row], total + row * n_slots, waiting)
                else:
                    self.add_value(nodes[row], 1, total + row * n_slots)

    cdef inline bint is_test(self, int32_t node) noexcept nogil:
        return self.steps[node].right != node

    cdef inline int32_t child_for(self, int32_t node, double value) noexcept nogil:
        cdef const Step* step = self.steps + node
        if value != value:
            return self.missing_child[node]
        if step.threshold == step.threshold:
            return node + 1 if value <= step.threshold else step.right
        cdef const int64_t* bounds = self.route_bounds + node
        cdef int64_t route = find(self.route_level, bounds[0], bounds[1], <int32_t>value)
        return self.unseen_child[node] if route < 0 else self.route_child[route]

    cdef bint walk(self, const Cells* cells, int64_t* reached, double* scratch) noexcept nogil:
        cdef Py_ssize_t first = 0, count
        cdef const char* start
        while first < cells.n_rows:
            count = min(ROWS_IN_FLIGHT, cells.n_rows - first)
            if has_infinity(cells, first, count):
                return False
            start = cells.values + first * cells.row_stride
            if cells.bounds and scratch:
                self.walk_sparse(cells, first, count, reached, scratch)
            elif cells.bounds or count < FEWEST_IN_FLIGHT:
                self.walk_singly(cells, first, count, reached)
            elif cells.cell_size == 4:
                walk_dense(self, cells, <const float*>start, count, reached + first)
            else:
                walk_dense(self, cells, <const double*>start, count, reached + first)
            first += count
        return True

    cdef void walk_singly(
        self, const Cells* cells, Py_ssize_t first, Py_ssize_t count, int64_t* reached
    ) noexcept nogil:
        cdef Py_ssize_t row
        cdef int32_t node, child
        for row in range(first, first + count):
            node = child = 0
            while child != NOWHERE and self.is_test(child):
                node = child
                child = self.child_for(node, read_cell(cells, row, self.steps[node].column))
            reached[row] = node if child == NOWHERE else child

    cdef void walk_sparse(
        self, const Cells* cells, Py_ssize_t first, Py_ssize_t count, int64_t* reached, double* values
    ) noexcept nogil:
        """Spread each row out in `values`, which is left zero."""
        cdef Py_ssize_t row
        cdef int64_t entry
        cdef int32_t node, child
        cdef const Step* step
        for row in range(first, first + count):
            for entry in range(cells.bounds[row], cells.bounds[row + 1]):
                values[cells.columns[entry]] = read_number(cells, cells.values + entry * cells.cell_size)
            node, child = NOWHERE, 0
            while child != node and child != NOWHERE:
                node = child
                step = self.steps + node
                while values[step.column] <= step.threshold:  # nearly always so: the processor runs ahead
                    node, step = node + 1, step + 1
                child = self.child_for(node, values[step.column])
            reached[row] = node
            for entry in range(cells.bounds[row], cells.bounds[row + 1]):
                values[cells.columns[entry]] = 0

    cdef inline void add_value(self, int32_t node, double share, double* total) noexcept nogil:
        cdef int64_t entry
        for entry in range(self.value_bounds[node], self.value_bounds[node + 1]):
            total[self.value_slot[entry]] += share * self.values[entry]

    cdef int blend(
        self, const Cells* cells, Py_ssize_t row, int32_t node, double* total, Buffer waiting
    ) except -1 nogil:
        """Add up the values of every node below this one at which a share of the row ends."""
        cdef Visit visit
        cdef int32_t child
        cdef double value
        (<Visit*>waiting.append(sizeof(Visit)))[0] = Visit(node, 1)
        while waiting.used:
            waiting.used -= sizeof(Visit)
            visit = (<Visit*>(waiting.start + waiting.used))[0]
            node, child, value = visit.node, NOWHERE, 0
            if self.is_test(node):
                value = read_cell(cells, row, self.steps[node].column)
                child = self.child_for(node, value)
            if child != NOWHERE:
                (<Visit*>waiting.append(sizeof(Visit)))[0] = Visit(child, visit.share)
            elif value == value:
                self.add_value(node, visit.share, total)
            else:
                child = node + 1
                while child < self.ends[node]:
                    value = visit.share * self.weights[child] / self.weights[node]
                    (<Visit*>waiting.append(sizeof(Visit)))[0] = Visit(child, value)
                    child = self.ends[child]


cdef void walk_dense(
    Walker walker, const Cells* cells, const real* values, Py_ssize_t count, int64_t* reached
) noexcept nogil:
    """Take all rows in flight down a few levels, a level at a time; then drop those that have landed."""
    cdef const real* rows[ROWS_IN_FLIGHT]
    cdef int32_t numbers[ROWS_IN_FLIGHT]
    cdef int32_t nodes[ROWS_IN_FLIGHT]
    cdef const Step* steps = walker.steps
    cdef const Step* step
    cdef Py_ssize_t row_stride = cells.row_stride // <Py_ssize_t>sizeof(real), i, flying
    cdef Py_ssize_t column_stride = cells.column_stride // <Py_ssize_t>sizeof(real)
    cdef const char* coming = <const char*>(values + count * row_stride)
    cdef const char* coming_end = coming + (count * cells.row_stride if column_stride == 1 else 0)
    cdef int32_t node, child, right, n_steps = walker.first_round
    cdef double value
    cdef bint flying_on, has_dead_ends = walker.has_dead_ends
    for i in range(count):
        rows[i], numbers[i], nodes[i] = values + i * row_stride, i, 0
    while count:
        for _ in range(n_steps):
            for i in range(count):
                node = nodes[i]
                step = steps + node
                value = rows[i][step.column * column_stride]
                child, right = node + 1, step.right
                child = right if isgreater(value, step.threshold) else child
                if isunordered(value, step.threshold):
                    child = walker.child_for(node, value)
                    child = node if child == NOWHERE else child
                nodes[i] = child
                prefetch(steps + child)
        flying = 0
        for i in range(count):
            if coming < coming_end:  # fetch the next rows while these are walked
                prefetch(coming)
                coming += CACHE_LINE
            node = nodes[i]
            step = steps + node
            flying_on = step.right != node
            if has_dead_ends:  # a branch on `flying_on` itself could not be predicted
                flying_on &= walker.child_for(node, rows[i][step.column * column_stride]) != NOWHERE
            reached[numbers[i]] = node
            rows[flying], numbers[flying], nodes[flying] = rows[i], numbers[i], node
            flying += flying_on
        count, n_steps = flying, STEPS_A_ROUND


def read_cells(table, rows, columns):
    """The cells at these rows, which run through `columns` again and again."""
    cdef Cells cells = as_cells(table)
    found = np.empty(rows.shape)
    cdef const int32_t* row = <int32_t*>address(rows, 4)
    cdef const int32_t* column = <int32_t*>address(columns, 4)
    cdef double* value = <double*>address(found, 8)
    cdef Py_ssize_t i, n_columns = len(columns)
    for i in range(found.size):
        value[i] = read_cell(&cells, row[i], column[i % n_columns])
    return found


include "groups.pxi"
include "raising.pxi"
