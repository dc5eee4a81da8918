# What growth and C4.5's pruning write down, in any order, for Python to assemble into a tree.

from itertools import accumulate

cdef enum:
    WRITER_BITS = 16  # a node is named by its position in its writer's list, then that writer's number
    COMMON_ROW = -1  # stands for a row that holds the column's common value
    NO_ROW = -2


cdef struct NodeRecord:
    int64_t parent
    double weight, impurity
    int32_t branch  # which child of its parent it is
    int32_t size, n_values, depth


cdef struct TestRecord:
    int64_t node
    int32_t column
    int32_t row_below, row_above  # rows that hold the values on either side of a threshold, or their bins
    int32_t missing_branch  # -1 if no row here was missing
    int32_t n_routes, n_children


cdef packed struct ValueRecord:
    double value  # a class's share of the node's weight, or an output's prediction
    int32_t slot  # which class or output


cdef struct RouteRecord:
    int32_t row  # a row that holds the category, or its bin
    int32_t branch


NODE = np.dtype(
    [("parent", "i8"), ("weight", "f8"), ("impurity", "f8")]
    + [(name, "i4") for name in ("branch", "size", "n_values", "depth")]
)
TEST = np.dtype(
    [("node", "i8")]
    + [(name, "i4") for name in "column row_below row_above missing_branch n_routes n_children".split()]
)
VALUE = np.dtype([("value", "f8"), ("slot", "i4")])
ROUTE = np.dtype([("row", "i4"), ("branch", "i4")])


@cython.final
cdef class Records:
    """One writer's lists. A node's values, and a test's routes, follow those of the one before."""

    cdef Buffer nodes, tests, values, routes
    cdef Buffer means  # under monotonic constraints only: each node's, within the bounds that they set
    cdef int64_t writer

    def __init__(self, int64_t writer):
        self.nodes, self.tests, self.values, self.routes = Buffer(), Buffer(), Buffer(), Buffer()
        self.means, self.writer = Buffer(), writer

    cdef int64_t add_node(self, NodeRecord node) except -1 nogil:
        cdef int64_t position = self.nodes.used // sizeof(NodeRecord)
        (<NodeRecord*>self.nodes.append(sizeof(NodeRecord)))[0] = node
        return position << WRITER_BITS | self.writer

    cdef int add_test(self, TestRecord test) except -1 nogil:
        (<TestRecord*>self.tests.append(sizeof(TestRecord)))[0] = test

    cdef int add_value(self, int32_t slot, double value) except -1 nogil:
        (<ValueRecord*>self.values.append(sizeof(ValueRecord)))[0] = ValueRecord(value, slot)

    cdef int add_mean(self, double mean) except -1 nogil:
        (<double*>self.means.append(sizeof(double)))[0] = mean

    cdef int add_route(self, int32_t row, int32_t branch) except -1 nogil:
        (<RouteRecord*>self.routes.append(sizeof(RouteRecord)))[0] = RouteRecord(row, branch)


cdef object drain(list buffers, dtype):
    """Move the buffers' records into one array."""
    cdef Buffer buffer
    records = np.empty(sum([buffer.used for buffer in buffers]) // dtype.itemsize, dtype)
    cdef char* end = <char*>address(records, dtype.itemsize)
    for buffer in buffers:
        if buffer.used:
            memcpy(end, buffer.start, buffer.used)
        end += buffer.used
        buffer.discard()
    return records


def join_records(list writers):
    """Empty writers 0, 1, … into one array for each list, in which nodes are named by position.

    A negative name, of a node that was recorded elsewhere, stays as it is.
    """
    cdef Records writer
    sizes = [writer.nodes.used // sizeof(NodeRecord) for writer in writers]
    offsets = np.array([0, *accumulate(sizes)], np.int64)
    nodes = drain([writer.nodes for writer in writers], NODE)
    tests = drain([writer.tests for writer in writers], TEST)
    values = drain([writer.values for writer in writers], VALUE)
    routes = drain([writer.routes for writer in writers], ROUTE)
    means = drain([writer.means for writer in writers], np.dtype(np.float64))

    cdef const int64_t* starts = <int64_t*>address(offsets, 8)
    cdef NodeRecord* node = <NodeRecord*>address(nodes, sizeof(NodeRecord))
    cdef TestRecord* test = <TestRecord*>address(tests, sizeof(TestRecord))
    cdef Py_ssize_t i
    for i in range(len(nodes)):
        node[i].parent = position_of_name(node[i].parent, starts)
    for i in range(len(tests)):
        test[i].node = position_of_name(test[i].node, starts)
    return nodes, tests, values, routes, means


cdef inline int64_t position_of_name(int64_t name, const int64_t* starts) noexcept:
    return name if name < 0 else starts[name & ((1 << WRITER_BITS) - 1)] + (name >> WRITER_BITS)
