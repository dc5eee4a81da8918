# A node while it grows: its rows, its share of each sorted column, and what is known about them.

from collections import namedtuple

cdef extern from * nogil:
    """
    #ifdef _MSC_VER
    #define add_atomically _InterlockedExchangeAdd64
    #else
    #define add_atomically __sync_fetch_and_add
    #endif
    """
    int64_t add_atomically(int64_t* counter, int64_t change)  # returns what it was before


cdef enum:
    EVERY_CHILD = -1  # where C4.5 sends a row that lacks the tested value
    ITEMS_A_SPAN = 16  # starting on a span takes as long as searching this many items


cdef struct Limits:
    int64_t max_depth, min_samples_split, min_samples_leaf, max_features
    double min_weight_leaf
    double min_gain  # in weight times impurity
    double category_penalty
    bint multiway, random


# Indexed by place. A node's rows are adjacent, so that look-ups stay in cache as nodes shrink.
cdef struct Rows:
    int32_t* ids  # the row of X
    uint32_t* moves  # the row's place in its child, while the node is being divided
    double* weights  # NULL if all are 1
    int64_t* units  # the weight as a whole number
    int32_t* labels  # for each output: the class among those in the node, or the rank of y
    int64_t* amounts  # for each output: weight times y, as a whole number


cdef struct Split:
    double score  # what splits compete on; -inf if there is none
    double gain
    int32_t cut  # how many of the column's items, or of its ordered categories, go left; see EVERY_SUBSET
    uint8_t common_left
    uint8_t variant  # for a threshold, whether missing values go left; for categories, their ordering


cdef struct Span:
    Item* items  # NULL if the column is counted, or sorted on the spot
    int32_t count  # then 1, until the column is found to be constant
    int32_t column
    bint drawn  # whether `max_features` lets it be searched
    Split best


# Sums of whole numbers do not depend on their order, so that equal splits tie in any column. Searches
# therefore run in units of the node's own, as fine as 64 bits allow.
cdef struct Summary:
    double weight, impurity, mean
    bint pure
    int32_t n_values
    const int64_t* units  # NULL if all are 1
    int64_t total_units
    double unit_weight  # the weight of one unit
    double unit_amount  # the y of one unit of amount on one unit of weight
    double unit_cost  # the impurity of one unit of cost on one unit of weight
    Py_ssize_t width  # the length of `totals`
    int64_t* totals
    double cost  # weight times impurity, summed over outputs, in units
    double tolerance  # gains closer than this differ by rounding alone


# Memory for a subtree whose rows or items do not fit in its parent's. The last node to use it frees it.
cdef struct Store:
    int64_t users


cdef struct Node:
    int64_t name
    int32_t size, depth
    uint64_t seed
    double lower, upper  # monotonic constraints hold its prediction between these
    Rows rows
    Summary summary
    Store* store
    Item* room  # where its items go, if the store was made for it
    int64_t* histogram  # of the coded columns, while they are counted
    Span* spans  # the columns that still vary here; NULL for a leaf
    int32_t n_spans, chosen
    int32_t promising  # the span that its parent was split on
    bint is_blank  # its histogram or items are still to be filled from the codes
    # While it is being divided:
    Node* children
    int32_t n_children
    bint was_counted
    int32_t n_shared  # rows that go to every child
    int32_t* branches  # for each place its child, or EVERY_CHILD; NULL for a plain split in two


cdef Rows rows_from(Rows rows, Py_ssize_t place, Py_ssize_t n_outputs) noexcept nogil:
    rows.ids += place
    rows.moves += place
    if rows.weights:
        rows.weights += place
        rows.units += place
    if rows.labels:
        rows.labels += place * n_outputs
    if rows.amounts:
        rows.amounts += place * n_outputs
    return rows


cdef Store* create_store(size_t size) except NULL nogil:
    """A store with one user, followed in memory by `size` bytes."""
    cdef Store* store = <Store*>allocate(sizeof(Store) + size)
    store.users = 1
    return store


cdef inline void count_user(Store* store, int change) noexcept nogil:
    if store and add_atomically(&store.users, change) + change == 0:
        free(store)


cdef void release(Node* node) noexcept nogil:
    """Free all that a node owns, and leave it empty."""
    cdef int32_t branch
    for branch in range(node.n_children):
        release(node.children + branch)
    free(node.children)
    free(node.branches)
    free(node.spans)
    free(node.histogram)
    free(node.summary.totals)
    count_user(node.store, -1)
    memset(node, 0, sizeof(Node))


cdef inline int make_room_for_children(Node* node, int32_t n_children) except -1 nogil:
    node.children = <Node*>allocate(n_children * sizeof(Node))
    memset(node.children, 0, n_children * sizeof(Node))
    node.n_children = n_children


cdef inline Node* bequeath(Node* node, int32_t branch) noexcept nogil:
    """Give a child what follows from its place in the tree, and return it."""
    cdef Node* child = node.children + branch
    child.depth, child.seed = node.depth + 1, scramble(node.seed, -2 - branch)
    child.lower, child.upper, child.promising = node.lower, node.upper, node.chosen
    return child


cdef inline bint varies(const Span* span, int32_t n_rows) noexcept nogil:
    """False if the column is known to be constant in the node."""
    if span.items and span.count == n_rows:
        return key_of(span.items[0]) != key_of(span.items[n_rows - 1])
    return span.count > 0


cdef int64_t count_items(const Node* node) noexcept nogil:
    """A measure of the work in splitting a node."""
    cdef int64_t total = node.size + ITEMS_A_SPAN * <int64_t>node.n_spans
    cdef int32_t position
    for position in range(node.n_spans):
        if node.spans[position].items:
            total += node.spans[position].count
        elif node.spans[position].drawn:
            total += node.size
    return total


cdef inline void hand_over(Node* source, Node* target) noexcept nogil:
    target[0] = source[0]
    memset(source, 0, sizeof(Node))


cdef inline uint64_t scramble(uint64_t seed, uint64_t salt) noexcept nogil:
    """SplitMix64. Draws depend on where in the tree they are made, not on when or by which thread."""
    seed += (salt + 1) * GOLDEN_RATIO
    seed = (seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9ULL
    seed = (seed ^ (seed >> 27)) * 0x94D049BB133111EBULL
    return seed ^ (seed >> 31)


cdef inline double uniform(uint64_t seed, uint64_t salt) noexcept nogil:
    """A draw from [0, 1), made of the top 53 bits."""
    return <int64_t>(scramble(seed, salt) >> 11) / <double>(1LL << 53)


Stem = namedtuple("Stem", "name depth seed lower upper")


@cython.final
cdef class OpenNode:
    """A node that may yet be split, in Python's hands."""

    cdef Node node

    def __dealloc__(self):
        release(&self.node)

    @property
    def n_rows(self):
        return self.node.size

    @property
    def n_spans(self):
        return self.node.n_spans

    @property
    def n_items(self):
        return count_items(&self.node)

    @property
    def stem(self):
        """What a grower elsewhere needs, beside the rows, to grow the subtree."""
        return Stem(self.node.name, self.node.depth, self.node.seed, self.node.lower, self.node.upper)


cdef OpenNode take(Node* node):
    cdef OpenNode handle = OpenNode()
    hand_over(node, &handle.node)
    return handle


cdef list take_open(Node* nodes, Py_ssize_t count):
    cdef Py_ssize_t position
    return [take(nodes + position) for position in range(count) if nodes[position].spans]
