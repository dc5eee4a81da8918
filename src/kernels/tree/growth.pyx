"""The growth loop: search a node, divide its rows and columns, and go on with its children.

The words that the included files share:

place    a row's position within its node; arrays of rows are indexed by it
item     a row's entry in a sorted column: a key that orders its value, and its place
common   a value that a column holds so often that its rows have no items, such as zero in a sparse matrix
span     a node's share of one column
sweep    a pass along a span that moves rows from the far side of a cut to the near side
slot     a class, numbered on through all outputs; a label is a class numbered among those in a node
units    weight as a whole number; an amount is weight times y as one
"""

import math

include "memory.pxi"
include "items.pxi"
include "records.pxi"
include "groups.pxi"
include "radix.pxi"
include "distinct.pxi"
include "codes.pxi"
include "sorter.pxi"
include "nodes.pxi"
include "draws.pxi"
include "cells.pxi"
include "spot.pxi"
include "totals.pxi"
include "criterion.pxi"
include "classes.pxi"
include "class_sweeps.pxi"
include "spread.pxi"
include "moments.pxi"
include "medians.pxi"
include "partition.pxi"
include "histograms.pxi"
include "search.pxi"
include "quinlan.pxi"

COMMON, NO_VALUE, WRITERS = COMMON_ROW, NO_ROW, 1 << WRITER_BITS

CRITERIA = {
    "gini": Classes,
    "entropy": Classes,
    "gain_ratio": Classes,
    "c4.5": Classes,
    "squared_error": Moments,
    "poisson": Poisson,
    "absolute_error": Medians,
}


@cython.final
cdef class Grower:
    """One thread's part in growing a tree. Any grower of the same problem can take any step on any node.

    `grow` takes all the steps itself. To share a node, threads call `search` on ranges of its spans; one
    calls `choose` and `divide`; all call `partition`; and one calls `finish`.
    """

    cdef object problem
    cdef Limits limits
    cdef Py_ssize_t n_columns
    cdef bint is_constrained
    cdef Criterion criterion
    cdef Searcher searcher
    cdef Partitioner partitioner
    cdef Histograms histograms
    cdef Lottery lottery
    cdef readonly Records records
    cdef Buffer stack
    cdef Node current

    def __init__(self, problem, int writer):
        self.problem, self.n_columns = problem, len(problem.columns)
        self.criterion = CRITERIA[problem.criterion](problem)
        self.limits, self.is_constrained = self.criterion.limits, np.count_nonzero(problem.directions)
        searcher = QuinlanSearcher if problem.criterion == "c4.5" else Searcher
        self.searcher = searcher(problem, self.criterion)
        self.histograms = self.searcher.histograms
        self.partitioner = Partitioner(self.criterion.n_outputs)
        if self.limits.max_features < self.n_columns:
            self.lottery = Lottery(self.n_columns, self.limits.max_features)
        self.records, self.stack = Records(writer), Buffer()

    def plant(self, rows, stem):
        """Make a root, and return it in a list unless it is a leaf. `rows` must outlive the growth.

        A stem with a negative name is that of a node which has been recorded elsewhere.
        """
        cdef bint is_new = stem.name >= 0
        cdef Records records = self.records if is_new else Records(0)
        cdef Node* root = &self.current
        cdef const Column* columns = self.searcher.columns
        cdef Item* items = <Item*>address(self.problem.items, sizeof(Item))
        cdef int32_t column
        cdef bint has_items = False
        release(root)
        root.size, root.name, root.depth, root.seed = len(rows.ids), stem.name, stem.depth, stem.seed
        root.lower, root.upper = stem.lower, stem.upper
        root.rows = Rows(
            <int32_t*>address(rows.ids, 4),
            <uint32_t*>address(rows.moves, 4),
            <double*>address(rows.weights, 8),
            <int64_t*>address(rows.units, 8),
            <int32_t*>address(rows.labels, 4),
            <int64_t*>address(rows.amounts, 8),
        )
        with nogil:
            self.summarise(root, self.n_columns, records)
            if is_new:
                self.record(root, -1, 0)
            for column in range(root.n_spans):
                root.spans[column].count, root.spans[column].column = columns[column].count, column
                root.spans[column].items = NULL
                if items and not columns[column].n_codes:
                    root.spans[column].items, has_items = items + columns[column].start, True
            self.select_spans(root)
            if self.histograms is not None and root.spans:
                self.histograms.provide_root(root, has_items)
        return take_open(root, 1)

    def grow(self, OpenNode subtree, int64_t budget):
        """Grow depth first until `budget` items have been searched, and return the nodes left open."""
        cdef Node* node = &self.current
        cdef int32_t position, largest
        release(node)
        try:
            with nogil:
                self.push(&subtree.node)
                while self.stack.used and budget > 0:
                    self.stack.used -= sizeof(Node)
                    node[0] = (<Node*>(self.stack.start + self.stack.used))[0]
                    budget -= count_items(node)
                    self.search_spans(node, 0, node.n_spans)
                    if self.searcher.choose(node):
                        if self.make_children(node):
                            self.divide_spans(node, 0, node.n_spans)
                        largest = largest_child(node)  # waits until last, which keeps the stack short
                        for position in range(node.n_children):
                            self.select_spans(node.children + position)
                        for position in range(node.n_children):
                            self.push(node.children + (largest + position) % node.n_children)
                    release(node)
        finally:  # on an error too, so that the nodes are freed
            left_open = take_open(<Node*>self.stack.start, self.stack.used // sizeof(Node))
            self.stack.used = 0
        return left_open

    def search_alone(self, list parents):
        """`search` and `choose`, for each of these."""
        cdef OpenNode parent
        for parent in parents:
            with nogil:
                self.search_spans(&parent.node, 0, parent.node.n_spans)
        return [self.choose(parent) for parent in parents]

    def split_alone(self, OpenNode parent):
        """`divide`, `partition` and `finish`."""
        with nogil:
            if self.make_children(&parent.node):
                self.divide_spans(&parent.node, 0, parent.node.n_spans)
        return self.finish(parent)

    def search(self, OpenNode parent, int32_t first, int32_t last):
        with nogil:
            self.search_spans(&parent.node, first, last)
            self.criterion.sums.discard()  # under absolute error they are as long as the node

    def choose(self, OpenNode parent):
        """The gain of the best split, in weight times impurity, and its number of children; or None."""
        cdef Node* node = &parent.node
        if not self.searcher.choose(node):
            return None
        gain = self.criterion.true_gain(node, node.spans[node.chosen].best.gain)
        return gain, self.searcher.count_children(node)

    def divide(self, OpenNode parent):
        """Make the children, and say whether any of them is open."""
        cdef bint any_open
        with nogil:
            any_open = self.make_children(&parent.node)
        return any_open

    def partition(self, OpenNode parent, int32_t first, int32_t last):
        with nogil:
            self.divide_spans(&parent.node, first, last)

    def finish(self, OpenNode parent):
        """Return the open children."""
        cdef int32_t branch
        for branch in range(parent.node.n_children):
            self.select_spans(parent.node.children + branch)
        children = take_open(parent.node.children, parent.node.n_children)
        release(&parent.node)
        return children

    def __dealloc__(self):
        release(&self.current)

    cdef inline int push(self, Node* node) except -1 nogil:
        if node.spans:
            hand_over(node, <Node*>self.stack.append(sizeof(Node)))

    cdef int search_spans(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        if node.is_blank:
            self.histograms.fill(node, first, last)
        self.searcher.search(node, first, last)

    cdef int divide_spans(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        self.partitioner.divide_spans(node, first, last)
        if node.was_counted:
            self.histograms.pass_down(node, first, last)

    cdef inline bint is_searchable(self, const Node* node) noexcept nogil:
        return node.depth < self.limits.max_depth and node.size >= self.limits.min_samples_split

    cdef inline int summarise(self, Node* node, int32_t n_spans, Records records) except -1 nogil:
        self.criterion.summarise(node, records, self.is_searchable(node))
        self.open_up(node, n_spans)

    cdef inline int open_up(self, Node* node, int32_t n_spans) except -1 nogil:
        """Give a node room for spans, unless it must be a leaf."""
        if self.is_searchable(node) and not node.summary.pure:
            node.spans = <Span*>allocate(n_spans * sizeof(Span))
            node.n_spans = n_spans

    cdef int record(self, Node* node, int64_t parent, int32_t branch) except -1 nogil:
        cdef const Summary* summary = &node.summary
        cdef NodeRecord record = NodeRecord(
            parent, summary.weight, summary.impurity, branch, node.size, summary.n_values, node.depth
        )
        node.name = self.records.add_node(record)
        if self.is_constrained:
            self.records.add_mean(min(max(summary.mean, node.lower), node.upper))

    cdef int make_children(self, Node* node) except -1 nogil:
        """Returns whether any child is open."""
        cdef Node* child
        cdef int32_t branch
        cdef bint any_open = False
        self.partitioner.divide_rows(node, self.searcher.mark(node, self.records))
        free(node.summary.totals)  # before the children's are made: under absolute error they are large
        node.summary.totals = NULL
        for branch in range(node.n_children):
            child = bequeath(node, branch)
            self.summarise(child, node.n_spans, self.records)
            any_open |= child.spans != NULL
            if child.spans:
                memcpy(child.spans, node.spans, node.n_spans * sizeof(Span))
            if child.room:
                allot_room(node, child)
        if node.histogram:
            node.was_counted = True
            self.histograms.provide_children(node)
        self.record_children(node)
        return any_open

    cdef int record_children(self, Node* node) except -1 nogil:
        cdef Node* child = node.children
        cdef int32_t branch
        cdef double middle
        cdef int direction = self.searcher.directions[node.spans[node.chosen].column]
        if direction:  # all that follows on either side must keep to its side of the middle
            middle = (child[0].summary.mean + child[1].summary.mean) / 2
            child[direction < 0].upper = child[direction > 0].lower = middle
        for branch in range(node.n_children):
            self.record(node.children + branch, node.name, branch)

    cdef void select_spans(self, Node* node) noexcept nogil:
        """Drop the columns that no longer vary, and draw those to search."""
        cdef int32_t position, kept = 0
        cdef Span* span
        for position in range(node.n_spans):
            span = node.spans + position
            if position == node.promising:
                node.promising = kept
            if varies(span, node.size):
                node.spans[kept].items, node.spans[kept].count = span.items, span.count
                node.spans[kept].column, node.spans[kept].drawn = span.column, True
                kept += 1
        node.n_spans = kept
        if kept == 0:
            free(node.spans)
            node.spans = NULL
        elif self.lottery is not None:
            self.lottery.draw(node)


include "crown.pxi"
