# Stable partition: a node's rows and items go to its children in order, so nothing is sorted twice.

cdef enum:
    BATCH = 8  # items that fit in registers
    ROW_BYTES = 28  # of a weighted row of one class, in `Rows`

cdef extern from *:
    const uint32_t ASIDE "0x80000000u"  # marks the move of a row of the smaller child


@cython.final
cdef class Partitioner:
    """One thread's scratch space. Rows are divided first; then the columns, which threads may share."""

    cdef Py_ssize_t n_outputs
    cdef Buffer spare, cursors

    def __init__(self, Py_ssize_t n_outputs):
        self.n_outputs, self.spare, self.cursors = n_outputs, Buffer(), Buffer()

    cdef int divide_rows(self, Node* node, int32_t n_children) except -1 nogil:
        """Make the children. `rows.moves` holds each row's child, and is left with its place there."""
        make_room_for_children(node, n_children)
        if n_children == 2 and not node.n_shared:
            self.halve_rows(node)
        else:
            self.scatter_rows(node)

    cdef int divide_spans(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        cdef int32_t position
        for position in range(first, last):
            if not node.spans[position].items:
                continue
            if node.branches:
                self.scatter_span(node, position)
            else:
                self.halve_span(node, position)

    cdef inline void lodge(self, Node* node, Node* child, Py_ssize_t place) noexcept nogil:
        """Give a child part of its parent's memory."""
        child.rows, child.store = rows_from(node.rows, place, self.n_outputs), node.store
        count_user(node.store, 1)

    # Two children: the larger closes up in place, and only the smaller is copied aside and back.

    cdef int halve_rows(self, Node* node) except -1 nogil:
        cdef Rows rows = node.rows
        cdef Py_ssize_t place, size = node.size, n_aside = 0
        cdef uint32_t n_right = 0, aside
        for place in range(size):
            n_right += rows.moves[place]
        node.children[0].size, node.children[1].size = size - n_right, n_right
        cdef uint32_t larger = largest_child(node)
        cdef Py_ssize_t n_kept = node.children[larger].size
        self.lodge(node, node.children + larger, 0)
        self.lodge(node, node.children + 1 - larger, n_kept)

        cdef void* spare = self.spare.reserve((size - n_kept + 1) * sizeof(double))
        if rows.weights:
            for place in range(size):
                (<double*>spare)[n_aside] = rows.weights[place - n_aside] = rows.weights[place]
                n_aside += rows.moves[place] ^ larger
            memcpy(rows.weights + n_kept, spare, n_aside * sizeof(double))
        n_aside = 0
        for place in range(size):
            aside = rows.moves[place] ^ larger
            (<int32_t*>spare)[n_aside] = rows.ids[place - n_aside] = rows.ids[place]
            rows.moves[place] = select(aside, n_aside | ASIDE, place - n_aside)
            n_aside += aside
        memcpy(rows.ids + n_kept, spare, n_aside * sizeof(int32_t))

    cdef inline int halve_span(self, Node* node, int32_t position) except -1 nogil:
        cdef Span* span = node.spans + position
        cdef Node* larger = node.children + (node.children[1].size > node.children[0].size)
        cdef Node* smaller = node.children + (node.children[1].size <= node.children[0].size)
        cdef Item* spare = <Item*>self.spare.reserve((smaller.size + 1) * sizeof(Item))
        cdef Py_ssize_t i, n_aside = set_aside(span.items, span.count, node.rows.moves, spare)
        cdef Item* tail = span.items + span.count - n_aside
        if larger.spans:
            larger.spans[position].items, larger.spans[position].count = span.items, span.count - n_aside
        if smaller.spans:
            smaller.spans[position].items, smaller.spans[position].count = tail, n_aside
            for i in range(n_aside):
                tail[i] = spare[i] ^ ASIDE

    # Any number of children, and rows that go to them all.

    cdef int scatter_rows(self, Node* node) except -1 nogil:
        cdef Rows rows = node.rows
        cdef Py_ssize_t place, size = node.size, start = 0
        cdef int32_t branch, n_shared = 0
        cdef Node* child
        node.branches = <int32_t*>allocate(size * sizeof(int32_t))
        memcpy(node.branches, rows.moves, size * sizeof(int32_t))
        for place in range(size):
            if node.branches[place] == EVERY_CHILD:
                rows.moves[place] = n_shared
                n_shared += 1
            else:
                child = node.children + node.branches[place]
                rows.moves[place] = child.size
                child.size += 1

        cdef int32_t largest = largest_child(node)
        for branch in range(node.n_children):
            child = node.children + branch
            child.size += n_shared
            if n_shared and branch != largest:
                self.house(node, child)
            else:
                self.lodge(node, child, start)
                start += child.size

        cdef double* weights = <double*>self.spare.reserve(size * (sizeof(double) + sizeof(int32_t)))
        cdef int32_t* ids = <int32_t*>(weights + size)
        memcpy(ids, rows.ids, size * sizeof(int32_t))
        if rows.weights:
            memcpy(weights, rows.weights, size * sizeof(double))
        for place in range(size):
            if node.branches[place] == EVERY_CHILD:  # gather these at the front
                ids[rows.moves[place]], weights[rows.moves[place]] = ids[place], weights[place]
            else:
                child = node.children + node.branches[place]
                child.rows.ids[rows.moves[place]] = ids[place]
                if rows.weights:
                    child.rows.weights[rows.moves[place]] = weights[place]
        if n_shared:
            share_rows(node, ids, weights)

    cdef int house(self, const Node* node, Node* child) except -1 nogil:
        """Give a child of a one-output classifier memory of its own, its items last."""
        cdef Py_ssize_t size = child.size + child.size % 2  # even, to align the items
        cdef Py_ssize_t n_items = 0
        cdef int32_t position
        for position in range(node.n_spans):
            n_items += min(node.spans[position].count, child.size)
        child.store = create_store(size * ROW_BYTES + n_items * sizeof(Item))
        child.rows.weights = <double*>(child.store + 1)
        child.rows.units = <int64_t*>(child.rows.weights + size)
        child.rows.ids = <int32_t*>(child.rows.units + size)
        child.rows.labels = child.rows.ids + size
        child.rows.moves = <uint32_t*>(child.rows.labels + size)
        child.room = <Item*>(child.rows.moves + size)

    cdef int scatter_span(self, Node* node, int32_t position) except -1 nogil:
        cdef Span* span = node.spans + position
        cdef Item* spare = <Item*>self.spare.reserve(span.count * sizeof(Item))
        cdef Item** cursors = <Item**>self.cursors.reserve(node.n_children * sizeof(Item*))
        cdef const int32_t* branches = node.branches
        cdef const uint32_t* moves = node.rows.moves
        cdef Item* start = span.items
        cdef Node* child
        cdef int32_t branch, i
        cdef uint32_t place
        memcpy(spare, span.items, span.count * sizeof(Item))

        # A child that lodges with its parent has at most an item a row, unless the common value is left out.
        cdef bint counted = span.count < node.size and not node.n_shared
        memset(cursors, 0, node.n_children * sizeof(Item*))
        for i in range(span.count if counted else 0):
            (<Py_ssize_t*>cursors)[branches[place_of(spare[i])]] += 1
        for branch in range(node.n_children):
            child = node.children + branch
            if child.spans and not child.room:
                child.spans[position].items = start
                start += (<Py_ssize_t*>cursors)[branch] if counted else child.size
            cursors[branch] = child.spans[position].items if child.spans else NULL

        for i in range(span.count):
            place = place_of(spare[i])
            branch = branches[place]
            if branch == EVERY_CHILD:
                for branch in range(node.n_children):
                    place = node.children[branch].size - node.n_shared + moves[place_of(spare[i])]
                    deliver(cursors + branch, make_item(key_of(spare[i]), place))
            else:
                deliver(cursors + branch, make_item(key_of(spare[i]), moves[place]))
        for branch in range(node.n_children):
            if cursors[branch]:
                child = node.children + branch
                child.spans[position].count = cursors[branch] - child.spans[position].items


cdef inline Py_ssize_t set_aside(
    Item* items, Py_ssize_t count, const uint32_t* moves, Item* spare
) noexcept nogil:
    """Renumber items, and write each to both lists, of which only one advances: there is no branch."""
    cdef Py_ssize_t done = 0, n_aside = 0, i
    cdef Item batch[BATCH]
    while done + BATCH <= count:  # loads ahead of stores, or they would wait to learn where those go
        for i in range(BATCH):
            batch[i] = make_item(key_of(items[done + i]), moves[place_of(items[done + i])])
        for i in range(BATCH):
            items[done + i - n_aside] = spare[n_aside] = batch[i]
            n_aside += place_of(batch[i]) >> 31
        done += BATCH
    for i in range(done, count):
        batch[0] = make_item(key_of(items[i]), moves[place_of(items[i])])
        items[i - n_aside] = spare[n_aside] = batch[0]
        n_aside += place_of(batch[0]) >> 31
    return n_aside


cdef inline uint32_t select(uint32_t condition, uint32_t if_one, uint32_t if_zero) noexcept nogil:
    """By masks, since a branch would be a coin toss."""
    return if_zero ^ ((if_zero ^ if_one) & (0 - condition))


cdef inline void deliver(Item** cursor, Item item) noexcept nogil:
    if cursor[0]:
        cursor[0][0] = item
        cursor[0] += 1


cdef int32_t largest_child(const Node* node) noexcept nogil:
    cdef int32_t branch, largest = 0
    for branch in range(1, node.n_children):
        if node.children[branch].size > node.children[largest].size:
            largest = branch
    return largest


cdef void share_rows(Node* node, const int32_t* ids, const double* weights) noexcept nogil:
    """Append the shared rows to each child, weighted by its share of the other rows."""
    cdef int32_t branch, place, n_own
    cdef Node* child
    cdef double known = 0
    for branch in range(node.n_children):
        child = node.children + branch
        for place in range(child.size - node.n_shared):
            child.summary.weight += child.rows.weights[place]
        known += child.summary.weight
    for branch in range(node.n_children):
        child = node.children + branch
        n_own = child.size - node.n_shared
        memcpy(child.rows.ids + n_own, ids, node.n_shared * sizeof(int32_t))
        for place in range(node.n_shared):
            child.rows.weights[n_own + place] = weights[place] * (child.summary.weight / known)


cdef void allot_room(const Node* node, Node* child) noexcept nogil:
    """Share out the room that `house` made among the child's spans."""
    cdef Item* start = child.room
    cdef int32_t position
    for position in range(child.n_spans):
        child.spans[position].items = start
        start += min(node.spans[position].count, child.size)
