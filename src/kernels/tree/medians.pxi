# Absolute error. A Fenwick tree over the ranks of y finds either side's median in log time.

cdef struct Cell:
    int64_t units, amount


cdef class Medians(Numbers):
    """A row's label is the rank of its y. In place of amounts stand the sorted y, less their median.

    Each output's Fenwick tree has `size + 1` cells. The first, which such a tree leaves unused, is the total.
    """

    cdef int summarise(self, Node* node, Records records, bint searchable) except -1 nogil:
        cdef Summary* summary = &node.summary
        cdef Py_ssize_t output
        cdef double reach = 0
        self.weigh(node)
        summary.n_values, summary.width = self.n_outputs, 2 * self.n_outputs * (node.size + 1)
        for output in range(self.n_outputs):
            self.rank_rows(node, output, &reach)
            records.add_value(output, summary.mean)
        summary.pure = reach == 0
        if searchable and not summary.pure:
            summary.unit_amount = max(reach / AMOUNT_LIMIT * summary.total_units, FINEST_AMOUNT)
            summary.unit_cost = summary.unit_amount
            summary.cost = summary.impurity / summary.unit_cost * summary.total_units * self.n_outputs
            summary.tolerance = ROUNDING * summary.cost + 4 * node.size  # amounts lose their fractions
            self.build_totals(node)

    cdef int rank_rows(self, Node* node, Py_ssize_t output, double* reach) except -1 nogil:
        cdef Summary* summary = &node.summary
        cdef Py_ssize_t size = node.size, place, rank
        cdef Group* order = <Group*>self.sums.reserve(size * sizeof(Group))  # free until the next `attach`
        cdef double* ordered = <double*>node.rows.amounts + output * size
        cdef int64_t passed = 0
        cdef double error = 0, upper
        for place in range(size):
            order[place] = Group(self.targets[node.rows.ids[place] * self.n_outputs + output], place, 1)
        sort_groups(order, size)
        for rank in range(size):
            passed += summary.units[order[rank].start] if summary.units else 1
            if 2 * passed >= summary.total_units:
                upper = order[rank + (2 * passed == summary.total_units)].score
                summary.mean = order[rank].score / 2 + upper / 2
                break
        for rank in range(size):
            place = order[rank].start
            node.rows.labels[output * size + place] = rank
            ordered[rank] = order[rank].score - summary.mean
            error += fabs(ordered[rank]) * (node.rows.weights[place] if node.rows.weights else 1)
        summary.impurity += error / (summary.weight * self.n_outputs)
        reach[0] = max(reach[0], order[size - 1].score - order[0].score)

    cdef int build_totals(self, Node* node) except -1 nogil:
        cdef double* ordered = <double*>node.rows.amounts
        cdef Py_ssize_t i
        node.summary.totals = <int64_t*>allocate(node.summary.width * sizeof(int64_t))
        memset(node.summary.totals, 0, node.summary.width * sizeof(int64_t))
        for i in range(node.size * self.n_outputs):
            ordered[i] /= node.summary.unit_amount
        for i in range(node.size):
            self.insert(node, <Cell*>node.summary.totals, i, 1)

    cdef inline int64_t insert(
        self, const Node* node, Cell* cells, Py_ssize_t place, int64_t sign
    ) noexcept nogil:
        cdef int64_t units = sign * (node.summary.units[place] if node.summary.units else 1), amount
        cdef Py_ssize_t output, position, size = node.size
        for output in range(self.n_outputs):
            position = node.rows.labels[output * size + place] + 1
            amount = <int64_t>(units * (<double*>node.rows.amounts)[output * size + position - 1])
            cells[0].units += units
            cells[0].amount += amount
            while position <= size:
                cells[position].units += units
                cells[position].amount += amount
                position += position & -position
            cells += size + 1
        return units

    cdef int attach(self, const Node* node) except -1 nogil:
        Criterion.attach(self, node)
        self.clear()
        self.base = self.side_cost(True)

    cdef void move(self, const Item* items, Py_ssize_t count, int64_t sign) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            self.near_units += self.insert(self.node, <Cell*>self.near, place_of(items[i]), sign)

    cdef inline Cell cell(self, bint far, Py_ssize_t position) noexcept nogil:
        cdef Cell near = (<Cell*>self.near)[position], total = (<const Cell*>self.total)[position]
        return Cell(total.units - near.units, total.amount - near.amount) if far else near

    cdef inline double descend(self, bint far, Py_ssize_t output, int64_t limit, Cell* below) noexcept nogil:
        """The first y at which a side's weight passes `limit`. `below` becomes the sums before it."""
        cdef Py_ssize_t size = self.node.size, first = output * (size + 1), rank = 0, step = 1
        cdef Cell cell
        cdef int64_t taken
        below[0] = Cell(0, 0)
        while 2 * step <= size:
            step *= 2
        while step:
            if rank + step < size:
                cell = self.cell(far, first + rank + step)
                taken = -<int64_t>(below.units + cell.units <= limit)  # a mask: a branch here is a coin toss
                below.units += cell.units & taken
                below.amount += cell.amount & taken
                rank += step & taken
            step >>= 1
        return (<double*>self.node.rows.amounts)[output * size + rank]

    cdef double side_cost(self, bint far) noexcept nogil:
        cdef Py_ssize_t output
        cdef Cell whole, below
        cdef double cost = 0, median
        for output in range(self.n_outputs):
            whole = self.cell(far, output * (self.node.size + 1))
            median = self.descend(far, output, whole.units >> 1, &below)
            cost += (whole.amount - 2 * below.amount) - median * (whole.units - 2 * below.units)
        return cost

    cdef double side_mean(self, bint far) noexcept nogil:
        cdef int64_t units = self.cell(far, 0).units
        cdef Cell below
        cdef double lower = self.descend(far, 0, (units - 1) >> 1, &below)
        cdef double upper = self.descend(far, 0, units >> 1, &below)
        return self.node.summary.mean + (lower + upper) / 2 * self.node.summary.unit_amount

    cdef bint leap(self, const Item* items, Py_ssize_t count) noexcept nogil:
        """While a block moves, each side's median stays between two of its present quantiles.

        So a row saves at most its distance to the further of the far side's two, and costs at least its
        distance to the range of the near side's.
        """
        cdef const int64_t* units = self.node.summary.units
        cdef const int32_t* ranks
        cdef const double* ordered
        cdef int64_t block = weight_of(items, count, units), near = self.near_units
        cdef int64_t far = self.total_units - near
        cdef double near_low, near_high, far_low, far_high, y, saved, most, ceiling = self.gain()
        cdef Py_ssize_t i, place, output
        cdef Cell below
        for output in range(self.n_outputs):
            near_low = self.descend(False, output, (near - block - 1) >> 1, &below)
            near_high = self.descend(False, output, (near + block) >> 1, &below)
            far_low = self.descend(True, output, (far - block - 1) >> 1, &below)
            far_high = self.descend(True, output, (far + block) >> 1, &below)
            ranks = self.node.rows.labels + output * self.node.size
            ordered = <double*>self.node.rows.amounts + output * self.node.size
            saved, most = 0, -INFINITY
            for i in range(count):
                place = place_of(items[i if self.sweep.step > 0 else count - 1 - i])
                y = ordered[ranks[place]]
                y = max(y - far_low, far_high - y) - max(near_low - y, y - near_high, 0)
                saved += y * units[place] if units else y
                most = max(most, saved)
            ceiling += most
        if not ceiling + self.margin < self.bar:
            return False
        self.move(items, count, 1)
        return True

    cdef bint has_exact_order(self) noexcept nogil:
        return False

    cdef double rank_category(self, const Item* items, int32_t count) noexcept nogil:
        """The category's median."""
        cdef Cell below
        self.move(items, count, 1)
        cdef double median = self.descend(False, self.ordered_by, self.near_units >> 1, &below)
        self.move(items, count, -1)
        return median
