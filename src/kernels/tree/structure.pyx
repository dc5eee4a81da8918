"""Passes over the nodes of a tree. Nodes are in preorder, and `parent` is -1 for the root."""

include "memory.pxi"
include "records.pxi"

cdef double ROUNDING = 1e-12  # of a node's cost


def preorder(records):
    """Number the nodes, given as records in any order, the root first, each naming its parent's position.

    Returns the record of each node and the node of each record; then, by node, its parent, a list of
    all children, where its own start in that list, and its heaviest child (the last of equals) or -1.
    """
    cdef const NodeRecord* record = <NodeRecord*>address(records, sizeof(NodeRecord))
    cdef int32_t n_nodes = len(records), i, node, child, waiting = 1
    results = [np.zeros(n_nodes, np.int32) for _ in range(6)]
    scratch = np.zeros((2, n_nodes), np.int32)
    cdef int32_t* order = <int32_t*>address(results[0], 4)
    cdef int32_t* number = <int32_t*>address(results[1], 4)
    cdef int32_t* parent = <int32_t*>address(results[2], 4)
    cdef int32_t* children = <int32_t*>address(results[3], 4)
    cdef int32_t* first_child = <int32_t*>address(results[4], 4)
    cdef int32_t* heaviest = <int32_t*>address(results[5], 4)
    cdef int32_t* bounds = <int32_t*>address(scratch, 4)  # by record, where its children end in the list
    cdef int32_t* stack = bounds + n_nodes
    for i in range(1, n_nodes):
        bounds[record[i].parent] += 1
    for i in range(1, n_nodes):
        bounds[i] += bounds[i - 1]
    for i in range(1, n_nodes):
        children[(bounds[record[i].parent - 1] if record[i].parent else 0) + record[i].branch] = i

    for node in range(n_nodes):
        waiting -= 1
        i = order[node] = stack[waiting]
        number[i], heaviest[node], first_child[node] = node, -1, bounds[i - 1] if i else 0
        for child in range(bounds[i] - 1, first_child[node] - 1, -1):
            stack[waiting] = children[child]
            waiting += 1
        parent[node] = number[record[i].parent] if i else -1
        if i:
            child = heaviest[parent[node]]
            if child < 0 or record[i].weight >= record[order[child]].weight:
                heaviest[parent[node]] = node
    for i in range(n_nodes - 1):
        children[i] = number[children[i]]
    return results


def order_nodes(records, order):
    """The depth, rows, weight and impurity of each node; and by record, where its values start."""
    cdef const NodeRecord* record = <NodeRecord*>address(records, sizeof(NodeRecord))
    cdef const int32_t* position = <int32_t*>address(order, 4)
    cdef Py_ssize_t n_nodes = len(order), i
    results = [np.empty(n_nodes, dtype) for dtype in (np.int32, np.int32, np.float64, np.float64)]
    starts = np.zeros(n_nodes + 1, np.int64)
    cdef int32_t* depth = <int32_t*>address(results[0], 4)
    cdef int32_t* size = <int32_t*>address(results[1], 4)
    cdef double* weight = <double*>address(results[2], 8)
    cdef double* impurity = <double*>address(results[3], 8)
    cdef int64_t* start = <int64_t*>address(starts, 8)
    for i in range(n_nodes):
        depth[i], size[i] = record[position[i]].depth, record[position[i]].size
        weight[i], impurity[i] = record[position[i]].weight, record[position[i]].impurity
        start[i + 1] = start[i] + record[i].n_values
    return results, starts


def order_values(records, starts, order):
    """The bounds of each node's values, their slots, and the values."""
    cdef const ValueRecord* record = <ValueRecord*>address(records, sizeof(ValueRecord))
    cdef const int64_t* start = <int64_t*>address(starts, 8)
    cdef const int32_t* position = <int32_t*>address(order, 4)
    results = np.zeros(len(starts), np.int64), np.empty(len(records), np.int32), np.empty(len(records))
    cdef int64_t* bounds = <int64_t*>address(results[0], 8)
    cdef int32_t* slots = <int32_t*>address(results[1], 4)
    cdef double* values = <double*>address(results[2], 8)
    cdef Py_ssize_t node, entry, end = 0
    for node in range(len(order)):
        for entry in range(start[position[node]], start[position[node] + 1]):
            slots[end], values[end] = record[entry].slot, record[entry].value
            end += 1
        bounds[node + 1] = end
    return results


def order_tests(records, cuts, number, children, first_child, fallback):
    """Each node's column, threshold, gap, whether it saw missing values, their child, and its routes' bounds.

    `cuts` has a row each for the tests' thresholds and the two ends of their gaps.
    """
    cdef const TestRecord* test = <TestRecord*>address(records, sizeof(TestRecord))
    cdef const double* cut = <double*>address(cuts, 8)
    cdef const int32_t* node_of = <int32_t*>address(number, 4)
    cdef const int32_t* child = <int32_t*>address(children, 4)
    cdef const int32_t* first = <int32_t*>address(first_child, 4)
    cdef Py_ssize_t n_nodes = len(number), n_tests = len(records), i, node
    results = [np.empty(n_nodes, np.int32), np.empty(n_nodes), np.empty((n_nodes, 2))]
    results += [np.zeros(n_nodes, bool), fallback.copy(), np.zeros(n_nodes + 1, np.int64)]
    cdef int32_t* column = <int32_t*>address(results[0], 4)
    cdef double* threshold = <double*>address(results[1], 8)
    cdef double* gap = <double*>address(results[2], 8)
    cdef uint8_t* saw_missing = <uint8_t*>address(results[3], 1)
    cdef int32_t* missing_child = <int32_t*>address(results[4], 4)
    cdef int64_t* route_bounds = <int64_t*>address(results[5], 8)
    for node in range(n_nodes):
        column[node], threshold[node], gap[2 * node], gap[2 * node + 1] = -1, NAN, NAN, NAN
    for i in range(n_tests):
        node = node_of[test[i].node]
        column[node], route_bounds[node + 1] = test[i].column, test[i].n_routes
        if not test[i].n_routes:
            threshold[node], gap[2 * node], gap[2 * node + 1] = cut[i], cut[n_tests + i], cut[2 * n_tests + i]
        if test[i].missing_branch >= 0:
            saw_missing[node], missing_child[node] = True, child[first[node] + test[i].missing_branch]
    for node in range(n_nodes):
        route_bounds[node + 1] += route_bounds[node]
    return results


def find_ends(parent):
    """For each node, the one after the last below it."""
    ends = np.zeros(len(parent), np.int32)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef int32_t* end = <int32_t*>address(ends, 4)
    cdef Py_ssize_t node
    for node in range(len(parent) - 1, -1, -1):
        end[node] = max(end[node], node + 1)
        if node:
            end[above[node]] = max(end[above[node]], end[node])
    return ends


def subtree_sums(parent, values):
    """For each node, the sum of `values` over it and all below it."""
    sums = np.array(values, np.float64)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef double* total = <double*>address(sums, 8)
    cdef Py_ssize_t node
    for node in range(len(parent) - 1, 0, -1):
        total[above[node]] += total[node]
    return sums


def path_minima(parent, values):
    """For each node, the least of `values` over it and all above it."""
    minima = np.array(values, np.float64)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef double* least = <double*>address(minima, 8)
    cdef Py_ssize_t node
    for node in range(1, len(parent)):
        least[node] = min(least[node], least[above[node]])
    return minima


def best_leaves(parent, costs, double alpha):
    """Mark the nodes that are cheapest as leaves, under Σ cost + α·leaves. Ties go to the smaller tree."""
    cdef Py_ssize_t n_nodes = len(parent), node
    marks, sums = np.empty(n_nodes, bool), np.zeros(n_nodes)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef const double* cost = <double*>address(costs, 8)
    cdef double* of_children = <double*>address(sums, 8)
    cdef uint8_t* is_leaf = <uint8_t*>address(marks, 1)
    for node in range(n_nodes - 1, -1, -1):
        is_leaf[node] = node == n_nodes - 1 or above[node + 1] != node
        is_leaf[node] |= (cost[node] + alpha) * (1 - ROUNDING) <= of_children[node]
        if node:
            of_children[above[node]] += cost[node] + alpha if is_leaf[node] else of_children[node]
    return marks


# A subtree's cuts wait in a skew heap, the one that holds out longest on top.
cdef struct Cut:
    double alpha, added_cost, lost_leaves
    double cost_of_children
    int32_t heap, left, right  # 0 for none: the root is in no heap


cdef int32_t merge(Cut* cuts, int32_t a, int32_t b) noexcept nogil:
    cdef int32_t top = 0, rest
    cdef int32_t* link = &top
    while a and b:
        if cuts[b].alpha > cuts[a].alpha:
            a, b = b, a
        link[0], rest = a, cuts[a].right
        cuts[a].right, link = cuts[a].left, &cuts[a].left
        a = rest
    link[0] = a or b
    return top


def weakest_links(parent, costs):
    """For each node, the α from which it is cheapest as a leaf, and the cost that cutting it then adds.

    α is -inf for a leaf. A node that goes with an ancestor before its own turn comes adds NaN.
    """
    cdef Py_ssize_t n_nodes = len(parent), node
    work = np.zeros((n_nodes, sizeof(Cut) // 8))
    cdef Cut* cuts = <Cut*>address(work, 8)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef const double* cost = <double*>address(costs, 8)
    cdef Cut* cut
    cdef Cut* top
    for node in range(n_nodes - 1, -1, -1):
        cut = cuts + node
        if cut.lost_leaves == 0:
            cut.alpha, cut.added_cost = -INFINITY, NAN
        else:
            cut.added_cost, cut.lost_leaves = max(cost[node] - cut.cost_of_children, 0), cut.lost_leaves - 1
            while cut.heap and cuts[cut.heap].alpha * cut.lost_leaves >= cut.added_cost:
                top = cuts + cut.heap
                cut.added_cost += top.added_cost
                cut.lost_leaves += top.lost_leaves
                top.added_cost, cut.heap = NAN, merge(cuts, top.left, top.right)
            cut.alpha, cut.left, cut.heap = cut.added_cost / cut.lost_leaves, cut.heap, node
        if node:
            top = cuts + above[node]
            top.cost_of_children += cost[node]
            top.lost_leaves += 1
            top.heap = merge(cuts, top.heap, cut.heap)
    return work[:, 0].copy(), work[:, 1].copy()


def list_paths(parent, ends, bounds):
    """The nodes from the root to each of `ends`; path i takes up `bounds[i]:bounds[i + 1]`."""
    nodes = np.empty(bounds[len(ends)], np.int32)
    cdef const int32_t* above = <int32_t*>address(parent, 4)
    cdef const int64_t* last = <int64_t*>address(ends, 8)
    cdef const int64_t* edges = <int64_t*>address(bounds, 8)
    cdef int32_t* path = <int32_t*>address(nodes, 4)
    cdef Py_ssize_t row, position, node
    for row in range(len(ends)):
        node = last[row]
        for position in range(edges[row + 1] - 1, edges[row] - 1, -1):
            path[position], node = node, above[node]
    return nodes
