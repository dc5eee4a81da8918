# Large nodes count their coded columns. Only the smaller children are counted afresh: the largest keeps its
# parent's histogram, less theirs. A child too small to be worth a histogram has its codes sorted into items.
#
# This serves rows without weights, and one output. A code has a cell for each class, or one `Tally`.

from libc.float cimport DBL_MIN

cdef enum:
    ROWS_A_CELL = 4  # with fewer, a node's items take less time than its histogram
    FEWEST_COUNTED_ROWS = 256
    PARTS = 4  # see `gather`
    BATCH_ROWS = 256
    FLOAT_BITS = 54  # one more than a float64 has


# y as two whole numbers, so that what is left after a subtraction is exact, and as fine as a float64.
cdef struct Limbs:
    int64_t coarse, fine


cdef struct Tally:
    int64_t count
    Limbs total


cdef class Histograms:
    """One thread's scratch space for counting, and for presenting a histogram to the search."""

    cdef const Column* columns
    cdef const Item* stock
    cdef const int32_t* slots  # of each row of X; NULL for regression
    cdef const double* targets
    cdef Py_ssize_t code_width, n_words  # of a code's cells, and of a whole histogram, in 64-bit words
    cdef int64_t least_rows  # of a node worth counting
    cdef Py_ssize_t room  # for stand-ins
    cdef double coarse_unit, fine_steps  # the y of one coarse step, and how many fine ones make it up
    cdef Buffer dealt, gathered, spare, buckets
    cdef Node stand_ins
    cdef Span span
    cdef object arrays

    def __init__(self, problem):
        n_codes, is_number = problem.columns["n_codes"], problem.targets.dtype == np.float64
        self.columns = <Column*>address(problem.columns, sizeof(Column))
        self.stock = <Item*>address(problem.items, sizeof(Item))
        if is_number:
            self.targets, self.code_width = <double*>address(problem.targets, 8), sizeof(Tally) // 8
            self.fine_steps = AMOUNT_LIMIT / 2.0 ** len(problem.targets).bit_length()
            power_above = 2.0 ** math.frexp(problem.largest_target)[1]
            self.coarse_unit = max(power_above / self.fine_steps, DBL_MIN)
        else:
            self.slots, self.code_width = <int32_t*>address(problem.targets, 4), problem.n_slots
        self.n_words = int(n_codes.sum()) * self.code_width
        mean_cells = int(n_codes.sum()) * problem.n_slots // np.count_nonzero(n_codes)
        self.least_rows = max(ROWS_A_CELL * mean_cells, FEWEST_COUNTED_ROWS)
        if not problem.is_counted:
            self.least_rows = INT32_MAX
        self.dealt, self.gathered, self.spare, self.buckets = Buffer(), Buffer(), Buffer(), Buffer()
        self.spare.reserve(int(n_codes.max()) * sizeof(double))

        self.room = int(n_codes.max()) * problem.n_slots + 1 if problem.is_counted else 1
        shape = 3, self.room * problem.targets.shape[1]
        self.arrays = narrow, wide = np.empty(shape, np.int32), np.empty(shape, np.int64)
        self.span.items = <Item*>address(wide[0], 8)
        self.stand_ins.rows = Rows(
            ids=<int32_t*>address(narrow[0], 4),
            moves=<uint32_t*>address(narrow[1], 4),
            weights=NULL,
            units=<int64_t*>address(wide[1], 8),
            labels=<int32_t*>address(narrow[2], 4),
            amounts=<int64_t*>address(wide[2], 8),
        )

    cdef inline const uint16_t* codes_of(self, const Span* span) noexcept nogil:
        return <const uint16_t*>(self.stock + self.columns[span.column].start)

    cdef inline int64_t* cells_of(self, const Node* node, const Span* span) noexcept nogil:
        return node.histogram + self.columns[span.column].first_code * self.code_width

    cdef inline Py_ssize_t length_of(self, const Span* span) noexcept nogil:
        return self.columns[span.column].n_codes * self.code_width

    # Making room

    cdef int provide(self, Node* node) except -1 nogil:
        node.histogram = <int64_t*>allocate(self.n_words * sizeof(int64_t))

    cdef int provide_root(self, Node* node, bint has_items) except -1 nogil:
        """Make room for `fill`. If some columns have items already, the others must be counted."""
        node.is_blank = True
        if has_items or self.is_worth_counting(node):
            self.provide(node)
        else:
            self.provide_items(node)

    cdef int provide_children(self, Node* node) except -1 nogil:
        """Give each open child a histogram, or room for the items of the coded columns."""
        cdef int32_t branch, largest = largest_child(node)
        cdef Node* child
        for branch in range(node.n_children):
            child = node.children + branch
            if not child.spans:
                continue
            if not self.is_worth_counting(child):
                self.provide_items(child)
            elif branch == largest:
                child.histogram, node.histogram = node.histogram, NULL
            else:
                self.provide(child)

    cdef bint is_worth_counting(self, const Node* node) noexcept nogil:
        """Not if it is small, nor if an outlier elsewhere has left the limbs too coarse for its y."""
        cdef double magnitude = fabs(node.summary.mean) + node.summary.unit_amount * AMOUNT_LIMIT / node.size
        if self.targets and self.coarse_unit / self.fine_steps > ldexp(magnitude, -FLOAT_BITS):
            return False
        return node.size >= self.least_rows

    cdef int provide_items(self, Node* node) except -1 nogil:
        cdef Py_ssize_t position, n_coded = 0
        for position in range(node.n_spans):
            n_coded += is_coded(node.spans + position)
        node.store = create_store(n_coded * node.size * sizeof(Item))
        cdef Item* start = <Item*>(node.store + 1)
        for position in range(node.n_spans):
            if is_coded(node.spans + position):
                node.spans[position].items = start
                start += node.size

    # Counting

    cdef int fill(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        """Give a root its histogram or its items, for these spans."""
        cdef int32_t position
        if node.histogram:
            return self.count_afresh(node, first, last)
        for position in range(first, last):
            self.sort_codes(node, node.spans + position)

    cdef int count_afresh(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        cdef int32_t position
        cdef const Span* span
        self.gather(node, 1)
        for position in range(first, last):
            span = node.spans + position
            if is_coded(span):
                memset(self.cells_of(node, span), 0, self.length_of(span) * sizeof(int64_t))
                self.add_rows(node, span, 1, self.cells_of(node, span))

    cdef int pass_down(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        """Give the children their histograms or items, for the coded columns among these spans."""
        cdef Node* heir = node.children + largest_child(node)
        cdef Node* child
        cdef int32_t branch, position
        for branch in range(node.n_children):
            child = node.children + branch
            if child != heir and child.histogram:
                self.count_afresh(child, first, last)
            elif child != heir and heir.histogram:
                self.gather(child, -1)
            for position in range(first, last):
                if not is_coded(node.spans + position):
                    continue
                if child != heir and heir.histogram:
                    self.subtract(child, node.spans + position, self.cells_of(heir, node.spans + position))
                if child.spans and not child.histogram:
                    self.sort_codes(child, child.spans + position)

    cdef int gather(self, const Node* node, int64_t sign) except -1 nogil:
        """List the node's rows with their slots, or their signed limbs.

        They are dealt from several parts of the node in turn. In a sorted table neighbours share a cell, and
        each addition would wait for the last.
        """
        cdef int32_t* ids = <int32_t*>self.dealt.reserve(node.size * sizeof(int32_t))
        cdef Limbs* limbs = <Limbs*>self.gathered.reserve(node.size * (4 if self.slots else sizeof(Limbs)))
        cdef Py_ssize_t part_size = node.size // PARTS, i, part
        cdef double steps, scale = sign / self.coarse_unit
        for i in range(part_size):
            for part in range(PARTS):
                ids[i * PARTS + part] = node.rows.ids[part * part_size + i]
        for i in range(PARTS * part_size, node.size):
            ids[i] = node.rows.ids[i]
        for i in range(node.size):
            if self.slots:
                (<int32_t*>limbs)[i] = self.slots[ids[i]]
            else:
                steps = self.targets[ids[i]] * scale
                limbs[i].coarse = <int64_t>steps
                limbs[i].fine = <int64_t>((steps - limbs[i].coarse) * self.fine_steps)

    cdef void add_rows(self, const Node* node, const Span* span, int64_t sign, int64_t* cells) noexcept nogil:
        cdef const uint16_t* codes = self.codes_of(span)
        cdef const int32_t* ids = <int32_t*>self.dealt.start
        cdef const int32_t* slots = <int32_t*>self.gathered.start
        cdef const Limbs* limbs = <Limbs*>self.gathered.start
        cdef Py_ssize_t first = 0, count, i, width = self.code_width
        cdef uint32_t batch[BATCH_ROWS]
        cdef Tally* tally
        while first < node.size:
            count = min(BATCH_ROWS, node.size - first)
            for i in range(count):  # on their own, these scattered loads overlap
                batch[i] = codes[ids[first + i]]
            if self.slots:
                for i in range(count):
                    cells[batch[i] * width + slots[first + i]] += sign
            else:
                for i in range(count):
                    tally = <Tally*>cells + batch[i]
                    tally.count += sign
                    tally.total.coarse += limbs[first + i].coarse
                    tally.total.fine += limbs[first + i].fine
            first += count

    cdef void subtract(self, const Node* child, const Span* span, int64_t* cells) noexcept nogil:
        cdef Py_ssize_t word
        if not child.histogram:
            self.add_rows(child, span, -1, cells)
            return
        cdef const int64_t* own = self.cells_of(child, span)
        for word in range(self.length_of(span)):
            cells[word] -= own[word]

    cdef int sort_codes(self, const Node* node, Span* span) except -1 nogil:
        cdef Column column = self.columns[span.column]
        cdef const uint16_t* codes = self.codes_of(span)
        cdef Item* unsorted = <Item*>self.spare.reserve(node.size * sizeof(Item))
        cdef uint32_t* buckets = <uint32_t*>self.buckets.reserve(sizeof(uint32_t) << COUNTING_BITS)
        cdef Py_ssize_t place, count = 0
        for place in range(node.size):
            unsorted[place] = make_item(codes[node.rows.ids[place]], place)
        if column.common_key == column.n_codes:
            count = node.size
        else:
            for place in range(node.size):
                unsorted[count] = unsorted[place]
                count += key_of(unsorted[place]) != column.common_key
        if ROWS_A_CELL * count < column.n_codes:
            sort_items(unsorted, span.items, count, buckets)
        else:
            sort_by_digit(unsorted, span.items, count, buckets, 0, 0, bit_length(column.n_codes - 1))
        span.count = count
        mark_missing(span, column.missing_code)

    # Searching

    cdef Node* present(self, const Node* node, const Span* coded) noexcept nogil:
        """A node with one row, of their total weight, for the rows of each cell; `span` becomes its column.

        So one search serves counted columns and sorted ones.
        """
        cdef Node* view = &self.stand_ins
        cdef Rows rows = view.rows
        cdef const int64_t* cells = self.cells_of(node, coded)
        cdef Column column = self.columns[coded.column]
        view[0] = node[0]
        view.rows, view.summary.units = rows, rows.units
        view.size = self.list_stand_ins(node, cells, column.n_codes)
        self.span.count, self.span.column, self.span.best = view.size, coded.column, coded.best
        mark_missing(&self.span, column.missing_code)
        return view

    cdef int32_t list_stand_ins(self, const Node* node, const int64_t* cells, int32_t n_codes) noexcept nogil:
        if self.slots:
            return self.list_classes(node, cells, n_codes)
        return self.list_tallies(node, <const Tally*>cells, n_codes)

    cdef int32_t list_classes(self, const Node* node, const int64_t* cells, int32_t n_codes) noexcept nogil:
        cdef Rows rows = self.stand_ins.rows
        cdef int32_t code, slot, count = 0, label = 0
        cdef int32_t* label_of = rows.ids
        memset(label_of, 0, self.code_width * sizeof(int32_t))
        for code in range(n_codes):
            for slot in range(self.code_width):
                self.span.items[count] = make_item(code, count)
                rows.units[count], rows.labels[count] = cells[code * self.code_width + slot], slot
                count += rows.units[count] != 0
        if node.summary.width < self.code_width:  # labels number only the classes that are present
            for code in range(count):
                label_of[rows.labels[code]] = 1
            for slot in range(self.code_width):
                label_of[slot], label = label, label + label_of[slot]
            for code in range(count):
                rows.labels[code] = label_of[rows.labels[code]]
        return count

    cdef int32_t list_tallies(self, const Node* node, const Tally* tallies, int32_t n_codes) noexcept nogil:
        """Amounts are measured from the node's mean: its whole steps come off exactly, the rest after."""
        cdef Rows rows = self.stand_ins.rows
        cdef int32_t code, i, count = 0
        cdef int64_t steps = <int64_t>(node.summary.mean / self.coarse_unit), residue = 0
        cdef double* excess = <double*>self.spare.start
        cdef double total = 0, fine_unit = 1 / self.fine_steps
        cdef Tally tally
        for code in range(n_codes):
            self.span.items[count] = make_item(code, count)
            count += tallies[code].count != 0
        for i in range(count):
            tally = tallies[key_of(self.span.items[i])]
            rows.units[i] = tally.count
            excess[i] = (tally.total.coarse - steps * tally.count) + tally.total.fine * fine_unit
            total += excess[i]
        cdef double mean = total / node.size, scale = self.coarse_unit / node.summary.unit_amount
        for i in range(count):
            rows.amounts[i] = <int64_t>((excess[i] - mean * rows.units[i]) * scale)
            residue += rows.amounts[i]
        rows.amounts[0] -= residue
        return count

    cdef void name_stand_ins(self) noexcept nogil:
        """Give each stand-in the id of a row with its value."""
        cdef const Column* column = self.columns + self.span.column
        cdef int32_t i
        for i in range(self.span.count):
            self.stand_ins.rows.ids[i] = <int32_t>self.stock[column.examples + self.code_at(i)]

    cdef void list_marks(self, int32_t* child_of) noexcept nogil:
        """Write, for each code that the node has, the child that its stand-ins were marked for."""
        cdef Py_ssize_t i
        for i in range(self.span.count):
            child_of[self.code_at(i)] = self.stand_ins.rows.moves[i]

    cdef void pass_on_marks(self, Node* node) noexcept nogil:
        """Send each row to the child that its stand-in was marked for."""
        cdef const uint16_t* codes = self.codes_of(&self.span)
        cdef int32_t* child_of = self.stand_ins.rows.ids
        cdef Py_ssize_t i
        self.list_marks(child_of)
        for i in range(node.size):
            node.rows.moves[i] = child_of[codes[node.rows.ids[i]]]

    cdef inline uint32_t code_at(self, Py_ssize_t stand_in) noexcept nogil:
        return min(key_of(self.span.items[stand_in]), self.columns[self.span.column].missing_code)


cdef inline bint is_coded(const Span* span) noexcept nogil:
    """In a node with a histogram: whether a column is in it, and is not known to be constant."""
    return span.items == NULL and span.count > 0


cdef inline void mark_missing(Span* span, uint32_t missing_code) noexcept nogil:
    cdef int32_t i = span.count - 1
    while i >= 0 and key_of(span.items[i]) == missing_code:
        span.items[i] = make_item(MISSING_KEY, place_of(span.items[i]))
        i -= 1
