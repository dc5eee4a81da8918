# The top of a binned tree, whose nodes are too large to hold. Censuses and histograms stand for their rows.

@cython.final
cdef class MergedHistograms(Histograms):
    """Presents the histograms of totals.pxi, which allow weights and several outputs."""

    cdef Py_ssize_t n_slots, n_outputs, cell_width
    cdef Py_ssize_t units_word  # the place of a cell's units; without weights, they are its rows
    cdef bint is_centred
    cdef const int64_t* slot_bounds  # of each output
    cdef int64_t* totals  # a node's cells, summed over the codes
    cdef int64_t* label_of  # for each slot
    cdef int64_t* cursors  # for each output, as is the next
    cdef int64_t* left
    cdef int64_t* rows_before
    cdef object more_arrays

    def __init__(self, problem, slot_bounds, bint is_weighted):
        Histograms.__init__(self, problem)
        self.n_slots, self.n_outputs = problem.n_slots, len(slot_bounds) - 1
        self.units_word, self.is_centred = self.targets != NULL, problem.criterion == "squared_error"
        self.cell_width = self.units_word + is_weighted + 1
        self.code_width = self.n_slots * self.cell_width
        scratch, rows_before = np.empty((4, self.code_width), np.int64), np.zeros(self.room + 1, np.int64)
        self.more_arrays = slot_bounds, scratch, rows_before
        self.slot_bounds = <int64_t*>address(slot_bounds, 8)
        self.totals, self.label_of = <int64_t*>address(scratch[0], 8), <int64_t*>address(scratch[1], 8)
        self.cursors, self.left = <int64_t*>address(scratch[2], 8), <int64_t*>address(scratch[3], 8)
        self.rows_before = <int64_t*>address(rows_before, 8)

    cdef void total(self, Node* node) noexcept nogil:
        """Fill in the node's totals, from its first column."""
        cdef Summary* summary = &node.summary
        cdef Py_ssize_t code, word, slot, label = 0
        cdef const int64_t* cell
        memset(self.totals, 0, self.code_width * sizeof(int64_t))
        for code in range(self.columns[0].n_codes):
            for word in range(self.code_width):
                self.totals[word] += node.histogram[code * self.code_width + word]
        summary.total_units = self.sum_word(self.totals, self.units_word)
        for slot in range(self.n_slots):
            cell, self.label_of[slot] = self.totals + slot * self.cell_width, label
            if cell[self.units_word]:
                summary.totals[label] = 0 if self.is_centred else cell[0]
                label += 1

    cdef inline int64_t sum_word(self, const int64_t* cells, Py_ssize_t word) noexcept nogil:
        """Over a code's cells of the first output, which hold each of its rows once."""
        cdef Py_ssize_t slot
        cdef int64_t total = 0
        for slot in range(self.slot_bounds[1]):
            total += cells[slot * self.cell_width + word]
        return total

    cdef int32_t list_stand_ins(self, const Node* node, const int64_t* cells, int32_t n_codes) noexcept nogil:
        cdef int32_t code, first, i, count = 0
        cdef int64_t n_rows
        if self.cell_width == 1 and self.n_outputs == 1:
            return self.list_classes(node, cells, n_codes)
        for code in range(n_codes):
            first, n_rows = count, self.sum_word(cells, self.cell_width - 1)
            if n_rows:
                count = self.add_numbers(cells, count) if self.targets else self.add_classes(cells, count)
            for i in range(first, count):  # no cut parts a code, so any of its stand-ins may have its rows
                self.span.items[i] = make_item(code, i)
                self.rows_before[i + 1] = self.rows_before[first] + n_rows
            cells += self.code_width
        if self.is_centred:
            self.centre(node.summary.total_units, count)
        return count

    cdef inline int32_t add_numbers(self, const int64_t* cells, int32_t count) noexcept nogil:
        cdef Py_ssize_t output
        self.stand_ins.rows.units[count] = cells[self.units_word]
        for output in range(self.n_outputs):
            self.stand_ins.rows.amounts[count * self.n_outputs + output] = cells[output * self.cell_width]
        return count + 1

    cdef inline int32_t add_classes(self, const int64_t* cells, int32_t count) noexcept nogil:
        """A stand-in needs a class in every output, so each takes as much weight as all have left in one."""
        cdef int32_t* labels = self.stand_ins.rows.labels
        cdef int64_t units = 0, unlisted = self.sum_word(cells, 0), least
        cdef Py_ssize_t output
        for output in range(self.n_outputs):
            self.cursors[output], self.left[output] = self.slot_bounds[output] - 1, 0
        while unlisted:
            least = unlisted
            for output in range(self.n_outputs):
                self.left[output] -= units
                while not self.left[output]:
                    self.cursors[output] += 1
                    self.left[output] = cells[self.cursors[output] * self.cell_width]
                labels[count * self.n_outputs + output] = self.label_of[self.cursors[output]]
                least = min(least, self.left[output])
            units = self.stand_ins.rows.units[count] = least
            unlisted -= units
            count += 1
        return count

    cdef list count_marked(self, int32_t n_children, bint is_weighted):
        cdef list sizes = [0] * n_children
        cdef Rows rows = self.stand_ins.rows
        cdef Py_ssize_t i
        for i in range(self.span.count):
            n_rows = self.rows_before[i + 1] - self.rows_before[i] if is_weighted else rows.units[i]
            sizes[rows.moves[i]] += n_rows
        return sizes

    cdef void centre(self, int64_t total_units, int32_t count) noexcept nogil:
        """Measure amounts from the node's mean. What comes off a side depends on its weight alone, so
        columns that part the rows alike still tie."""
        cdef Rows rows = self.stand_ins.rows
        cdef Py_ssize_t output, i
        cdef int64_t total, units, share, taken
        cdef double mean
        for output in range(self.n_outputs):
            total, units, taken = self.totals[output * self.cell_width], 0, 0
            mean = <double>total / total_units
            for i in range(count):
                units += rows.units[i]
                share = <int64_t>(mean * min(units, total_units - units))
                share = total - share if 2 * units > total_units else share
                rows.amounts[i * self.n_outputs + output] -= share - taken
                taken = share


@cython.final
cdef class Crown:
    """Takes a grower's steps on nodes without rows. The problem has no items, and targets for no row."""

    cdef Grower grower
    cdef Criterion criterion
    cdef MergedHistograms histograms

    def __init__(self, problem, slot_bounds, bint is_weighted):
        self.grower = Grower(problem, 0)
        self.criterion = self.grower.criterion
        self.histograms = MergedHistograms(problem, slot_bounds, is_weighted)
        self.grower.searcher.histograms = self.histograms
        if is_weighted:
            self.criterion.rows_before = self.histograms.rows_before

    @property
    def records(self):
        return self.grower.records

    def plant(self, census, uint64_t seed):
        cdef OpenNode handle = OpenNode()
        cdef Node* root = &handle.node
        cdef int32_t column
        root.seed, root.lower, root.upper = seed, -INFINITY, INFINITY
        self.summarise(root, <Census*>address(census, 8), self.grower.n_columns)
        self.grower.record(root, -1, 0)
        for column in range(root.n_spans):
            root.spans[column].items, root.spans[column].column = NULL, column
            root.spans[column].count = self.histograms.columns[column].count
        self.grower.select_spans(root)
        return handle

    def split(self, OpenNode parent, histogram, scale):
        """Record the best test, if any. Returns its gain, column, child by code, and rows by child."""
        cdef Node* node = &parent.node
        cdef Searcher searcher = self.grower.searcher
        cdef const Scale* units = <Scale*>address(scale, 8)
        node.summary.unit_weight, node.summary.unit_amount = units.unit_weight, units.unit_amount
        node.histogram = <int64_t*>address(histogram, 8)
        try:
            self.histograms.total(node)
            self.criterion.calibrate(&node.summary)
            searcher.search(node, 0, node.n_spans)
            if not searcher.choose(node):
                return None
            n_children = searcher.mark(node, self.grower.records)
        finally:
            node.histogram = NULL  # it is not the node's to free
        cdef const Span* span = node.spans + node.chosen
        child_of = np.zeros(self.histograms.columns[span.column].n_codes, np.int32)
        self.histograms.list_marks(<int32_t*>address(child_of, 4))
        sizes = self.histograms.count_marked(n_children, self.criterion.rows_before != NULL)
        return self.criterion.true_gain(node, span.best.gain), span.column, child_of, sizes

    def divide(self, OpenNode parent, censuses):
        """Make a child for each census, and return them."""
        cdef Node* node = &parent.node
        cdef Node* child
        cdef int32_t branch
        make_room_for_children(node, len(censuses))
        for branch in range(node.n_children):
            child = bequeath(node, branch)
            self.summarise(child, <Census*>address(censuses[branch], 8), node.n_spans)
            if child.spans:
                memcpy(child.spans, node.spans, node.n_spans * sizeof(Span))
            self.grower.select_spans(child)
        self.grower.record_children(node)
        children = [take(node.children + branch) for branch in range(node.n_children)]
        release(node)
        return children

    cdef int summarise(self, Node* node, const Census* census, int32_t n_spans) except -1:
        node.size, node.summary.weight = <int32_t>census.n_rows, census.weight
        self.criterion.read_census(node, self.grower.records, <const double*>(census + 1))
        node.summary.totals = <int64_t*>allocate(node.summary.width * sizeof(int64_t))
        self.grower.open_up(node, n_spans)
