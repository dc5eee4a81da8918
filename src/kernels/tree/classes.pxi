# Gini impurity and entropy. Sums are kept only for the classes that a node holds.

cdef enum:
    NIBBLES = 16  # in a word


cdef struct Impurity:
    bint is_gini
    const double* xlogx  # NULL where units are too fine for the table


cdef inline double entropy_term(const double* xlogx, int64_t units) noexcept nogil:
    return xlogx[units] if xlogx else xlog2x(units)


cdef class Classes(Criterion):
    """Any number of classes and outputs. Classes are numbered across the outputs, as slots."""

    cdef int32_t n_slots
    cdef const int32_t* slots  # of each row of X, for each output
    cdef int32_t* label_of  # for each slot; -1 between uses
    cdef double* slot_weights  # zero between uses
    cdef Group* present
    cdef int64_t* block  # the sums of a block of rows
    cdef double* terms  # each class's part of the entropy of both sides
    cdef int64_t* known  # the totals without the rows set aside
    cdef object arrays
    cdef Impurity impurity

    def __init__(self, problem):
        Criterion.__init__(self, problem)
        label_of, zeros = np.full(problem.n_slots, -1, np.int32), np.zeros((4, problem.n_slots))
        self.arrays, self.n_slots = (label_of, zeros), problem.n_slots
        self.slots = <int32_t*>address(problem.targets, 4)
        self.label_of = <int32_t*>address(label_of, 4)
        self.slot_weights = <double*>address(zeros, 8)
        self.block = <int64_t*>address(zeros[1], 8)
        self.terms = <double*>address(zeros[2], 8)
        self.known = <int64_t*>address(zeros[3], 8)
        self.present = <Group*>self.scratch.reserve(problem.n_slots * sizeof(Group))
        self.impurity.is_gini = problem.criterion == "gini"

    cdef int summarise(self, Node* node, Records records, bint searchable) except -1 nogil:
        self.weigh(node)
        self.describe(&node.summary, records, self.count_slots(node))
        if searchable and not node.summary.pure:
            self.label_rows(node)
        self.forget_slots(node.summary.width)

    cdef int read_census(self, Node* node, Records records, const double* census) except -1 nogil:
        cdef int32_t slot, width = 0
        for slot in range(self.n_slots):
            self.slot_weights[slot], self.present[width].start = census[slot], slot
            width += census[slot] > 0
        self.describe(&node.summary, records, width)
        self.forget_slots(width)

    cdef inline int describe(self, Summary* summary, Records records, int32_t width) except -1 nogil:
        """Record the shares of the slots listed in `present`, and give each its label."""
        cdef int32_t label, slot
        cdef double share, total = 0
        summary.width = summary.n_values = width
        for label in range(width):
            slot = self.present[label].start
            share = min(self.slot_weights[slot] / summary.weight, 1)
            records.add_value(slot, share)
            total += share * (1 - share) if self.impurity.is_gini else -xlog2x(share)
            self.label_of[slot] = label
            if slot == 1:
                summary.mean = share
        summary.pure = width == self.n_outputs
        summary.impurity = 0 if summary.pure else total / self.n_outputs

    cdef inline void forget_slots(self, int32_t width) noexcept nogil:
        cdef int32_t label
        for label in range(width):
            self.label_of[self.present[label].start], self.slot_weights[self.present[label].start] = -1, 0

    cdef int32_t count_slots(self, Node* node) noexcept nogil:
        """Leave slots in the node's labels, their weights in `slot_weights`, and list them in `present`."""
        cdef Rows rows = node.rows
        cdef Py_ssize_t place, output, n_outputs = self.n_outputs
        cdef int32_t slot, width = 0
        cdef int32_t* counts = self.label_of  # from -1, so each is one short
        for output in range(n_outputs):
            for place in range(node.size):
                slot = self.slots[rows.ids[place] * n_outputs + output]
                rows.labels[place * n_outputs + output] = slot
                counts[slot] += 1
                if counts[slot] == 0:
                    self.present[width] = Group(0, slot, 0)
                    width += 1
                if node.summary.units:
                    self.slot_weights[slot] += rows.weights[place]
        sort_groups(self.present, width)
        for place in range(width):
            slot = self.present[place].start
            self.present[place].count = counts[slot] + 1
            if not node.summary.units:
                self.slot_weights[slot] = counts[slot] + 1
        return width

    cdef int label_rows(self, Node* node) except -1 nogil:
        """Turn the slots that `count_slots` left into labels, and total the units of each."""
        cdef Summary* summary = &node.summary
        cdef int32_t* labels = node.rows.labels
        cdef Py_ssize_t i, output, n_outputs = self.n_outputs
        summary.totals = <int64_t*>allocate(summary.width * sizeof(int64_t))
        for i in range(summary.width):
            summary.totals[i] = 0 if summary.units else self.present[i].count
        if self.present[summary.width - 1].start >= summary.width:
            for i in range(node.size * n_outputs):
                labels[i] = self.label_of[labels[i]]
        for output in range(n_outputs if summary.units else 0):
            for i in range(node.size):
                summary.totals[labels[i * n_outputs + output]] += summary.units[i]
        self.calibrate(summary)

    cdef void calibrate(self, Summary* summary) noexcept nogil:
        cdef double scale = <double>summary.total_units * self.n_outputs
        summary.unit_cost, summary.cost = 1, summary.impurity * scale
        summary.tolerance = ROUNDING * scale * (1 if self.impurity.is_gini else log2(scale))

    cdef int attach(self, const Node* node) except -1 nogil:
        Criterion.attach(self, node)
        self.impurity.xlogx = self.xlogx if self.total_units < self.n_tabulated else NULL
        if self.width > 2:  # a bound takes about four rows' time for each class
            self.finest = max(2 * FINEST_BLOCK, 4 * self.width)
        self.clear()
        self.base = self.side_cost(True)

    cdef void set_aside(self, const Item* items, int32_t count) noexcept nogil:
        """Leave rows out of both sides until the next `attach`."""
        cdef Py_ssize_t label
        self.move(items, count, 1)
        self.base = self.side_cost(True)
        for label in range(self.width):
            self.known[label] = self.total[label] - self.near[label]
        self.total, self.total_units = self.known, self.total_units - self.near_units
        self.clear()

    cdef inline int64_t tally(
        self, const Item* items, Py_ssize_t count, int64_t sign, int64_t* sums
    ) noexcept nogil:
        """Add rows to `sums`, and return their weight."""
        cdef const int32_t* labels = self.node.rows.labels
        cdef const int64_t* units = self.node.summary.units
        cdef Py_ssize_t i, output, n_outputs = self.n_outputs
        cdef int64_t weight, total = 0
        cdef Pair pair
        if self.width == 2:
            pair = sum_pair(items, count, labels, units)
            sums[0] += sign * (pair.units - pair.ones)
            sums[1] += sign * pair.ones
            return sign * pair.units
        if n_outputs == 1 and not units:
            if self.width <= NIBBLES <= count:
                count_in_registers(items, count, labels, self.width, sign, sums)
            else:
                for i in range(count):
                    sums[labels[place_of(items[i])]] += sign
            return sign * count
        for i in range(count):
            weight = sign * units[place_of(items[i])] if units else sign
            total += weight
            for output in range(n_outputs):
                sums[labels[place_of(items[i]) * n_outputs + output]] += weight
        return total

    cdef void move(self, const Item* items, Py_ssize_t count, int64_t sign) noexcept nogil:
        self.near_units += self.tally(items, count, sign, self.near)

    cdef double side_cost(self, bint far) noexcept nogil:
        cdef int64_t units, weight = self.total_units - self.near_units if far else self.near_units
        cdef Py_ssize_t label
        cdef double total = 0
        for label in range(self.width):
            units = self.total[label] - self.near[label] if far else self.near[label]
            if self.impurity.is_gini:
                total += <double>units * units
            else:
                total += entropy_term(self.impurity.xlogx, units)
        if self.impurity.is_gini:
            return -total / max(weight, 1)
        return self.n_outputs * entropy_term(self.impurity.xlogx, weight) - total

    cdef double side_mean(self, bint far) noexcept nogil:
        if far:
            return <double>(self.total[1] - self.near[1]) / (self.total_units - self.near_units)
        return <double>self.near[1] / self.near_units

    cdef double chance_gain(self) noexcept nogil:
        """For entropy it is half a nat at least, however pure the node: twice the gain is a χ²."""
        cdef double floor = 0 if self.impurity.is_gini else self.total_units / (2 * log(2))
        return max(self.node.summary.cost, floor) / self.n_rows

    cdef int n_orderings(self) noexcept nogil:
        return 1 if self.width == 2 else min(self.width, MOST_ORDERINGS)

    cdef void choose_ordering(self, int ordering) noexcept nogil:
        """Categories are ordered by their share of the node's heaviest class, then of the next."""
        cdef int32_t label
        for label in range(self.width):
            self.present[label] = Group(-self.total[label], label, 0)
        sort_groups(self.present, self.width)
        self.ordered_by = self.present[ordering].start

    cdef double rank_category(self, const Item* items, int32_t count) noexcept nogil:
        cdef const int32_t* labels = self.node.rows.labels
        cdef const int64_t* units = self.node.summary.units
        cdef Py_ssize_t i, output, n_outputs = self.n_outputs
        cdef int64_t weight, total = 0, matching = 0
        for output in range(n_outputs):
            for i in range(count):
                weight = units[place_of(items[i])] if units else 1
                total += weight
                matching += weight * (labels[place_of(items[i]) * n_outputs + output] == self.ordered_by)
        return <double>matching / total

    cdef bint leap(self, const Item* items, Py_ssize_t count) noexcept nogil:
        if self.width == 2:
            return leap_two_classes(self, items, count)
        cdef Py_ssize_t label
        memset(self.block, 0, self.width * sizeof(int64_t))
        cdef int64_t weight = self.tally(items, count, 1, self.block)
        cdef bint is_gini = self.impurity.is_gini
        cdef double ceiling = gini_ceiling(self, weight) if is_gini else entropy_ceiling(self, weight)
        if not ceiling < self.bar:
            return False
        for label in range(self.width):
            self.near[label] += self.block[label]
        self.near_units += weight
        return True

    cdef void inspect(self, int32_t moved, int32_t stop) noexcept nogil:
        if self.width == 2:
            inspect_two_classes(self, moved, stop)
        elif self.n_outputs > 1:
            Criterion.inspect(self, moved, stop)
        elif self.impurity.is_gini:
            inspect_gini(self, moved, stop)
        else:
            inspect_entropy(self, moved, stop)
