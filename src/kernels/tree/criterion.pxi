# What all criteria share: a sweep moves rows, in order, from the far side of a cut to the near side.

cdef enum:
    SHARED_ROWS = 1024  # only a node this large is ever searched by several threads
    FINEST_BLOCK = 16  # for fewer cuts, a bound takes as long as trying them all
    BLOCK_FACTOR = 8  # a block that cannot be skipped is tried again in this many parts
    LOOK_AHEAD = 256  # items
    ITEMS_A_LINE = 8  # of the cache
    UNIT_BITS = 56  # a node's units add up to just under 2 to this power
    LARGEST_EXPONENT = 1000  # of a float64, with room to spare
    MOST_ORDERINGS = 4  # of categories, where no single one is known to hold the best subset

cdef double ROUNDING = 2.0 ** -44  # a few hundred times the error of a float64 sum, relative to its terms

FEWEST_SHARED_ROWS = SHARED_ROWS


cdef struct Sweep:
    Split* best  # of this column
    double rival  # the best score of the columns before it
    double handicap  # taken off the gain before it competes
    int direction  # 1 if the near side may not predict more than the far side, -1 if not less
    const Item* first
    Py_ssize_t step  # 1 from the lowest value up, -1 from the highest down
    int32_t count
    int32_t origin  # the cut at which no item has moved
    int32_t extra_rows  # on the near side from the start
    uint8_t variant


cdef inline double xlog2x(double x) noexcept nogil:
    return x * log2(x) if x > 0 else 0


cdef class Criterion:
    """An impurity, with one thread's running sums for the near side."""

    cdef Limits limits
    cdef Py_ssize_t n_outputs
    cdef const double* xlogx  # of the whole numbers below `n_tabulated`
    cdef int64_t n_tabulated
    cdef bint by_ratio
    cdef const int64_t* rows_before  # by place, where the stand-ins of a histogram have weights; else NULL
    cdef Buffer sums, scratch

    cdef const Node* node
    cdef const int64_t* total
    cdef int64_t* near
    cdef int64_t total_units, near_units
    cdef Py_ssize_t width  # of `total` and `near`
    cdef double base  # `side_cost` of all the rows
    cdef int64_t n_rows, least_rows
    cdef double least_units
    cdef double margin  # by which a score must be higher to be better
    cdef double grid  # scores are rounded to multiples of this, unless it is zero
    cdef int32_t finest  # blocks this short are inspected row by row
    cdef int32_t ordered_by  # the class or output
    cdef Sweep sweep
    cdef double bar  # a gain must exceed this to be worth considering

    def __init__(self, problem):
        self.limits = problem.limits._asdict()
        self.n_outputs = problem.targets.shape[1]
        self.xlogx, self.n_tabulated = <double*>address(problem.xlogx, 8), len(problem.xlogx)
        self.by_ratio = problem.criterion == "gain_ratio"
        self.sums, self.scratch = Buffer(), Buffer()

    # Each criterion supplies these.

    cdef int summarise(self, Node* node, Records records, bint searchable) except -1 nogil:
        """Record the node's values and fill in its summary; if it is to be searched, its rows too."""

    cdef int read_census(self, Node* node, Records records, const double* census) except -1 nogil:
        """The same for a node without rows, from what follows its `Census`."""

    cdef void calibrate(self, Summary* summary) noexcept nogil:
        """Work out the cost and tolerance, given the impurity, the units and the totals."""

    cdef void move(self, const Item* items, Py_ssize_t count, int64_t sign) noexcept nogil:
        """Bring rows to the near side or, with a sign of -1, take them back."""

    cdef double side_cost(self, bint far) noexcept nogil:
        """Weight times impurity of one side, give or take a term that adds up over rows."""

    cdef double side_mean(self, bint far) noexcept nogil:
        """What one side would predict."""

    cdef double chance_gain(self) noexcept nogil:
        """About what fitting one more group gains on noise: the impurity of a row."""
        return self.node.summary.cost / self.n_rows

    cdef int n_orderings(self) noexcept nogil:
        return min(self.n_outputs, MOST_ORDERINGS)

    cdef bint has_exact_order(self) noexcept nogil:
        """For two classes or one mean, the best subset of categories is a cut of their order by mean."""
        return self.n_orderings() == 1

    cdef void choose_ordering(self, int ordering) noexcept nogil:
        self.ordered_by = ordering

    cdef double rank_category(self, const Item* items, int32_t count) noexcept nogil:
        """The number by which the category of these rows is placed in the chosen ordering."""

    cdef bint leap(self, const Item* items, Py_ssize_t count) noexcept nogil:
        """Move a block of rows if it can be shown that no cut within or after it clears the bar."""
        return False

    cdef bint may_win(self) noexcept nogil:
        """False if the present cut can be seen to fall short more cheaply than by working out its gain."""
        return True

    cdef void inspect(self, int32_t moved, int32_t stop) noexcept nogil:
        """Move the sweep's rows one by one, and consider each cut that clears the bar."""
        cdef double gain
        while moved < stop:
            self.move(self.sweep.first + moved * self.sweep.step, 1, 1)
            moved += 1
            if self.may_win() and is_cut(&self.sweep, moved):
                gain = self.gain()
                if gain > self.bar:
                    self.consider(moved, gain)

    # The rest is common.

    cdef int attach(self, const Node* node) except -1 nogil:
        """Get ready to search a node."""
        cdef const Summary* summary = &node.summary
        self.node, self.width = node, summary.width
        self.total, self.total_units = summary.totals, summary.total_units
        self.near = <int64_t*>self.sums.reserve(self.width * sizeof(int64_t))
        self.n_rows, self.least_rows = node.size, self.limits.min_samples_leaf
        self.least_units = self.limits.min_weight_leaf / summary.unit_weight
        if not (node.rows.weights or self.rows_before):  # as a weight, the limit holds for stand-ins too
            self.least_rows, self.least_units = 1, max(self.least_units, self.least_rows)
        self.margin = summary.tolerance / 2
        # On a grid, "better by the margin" is a total order: it cannot matter how threads share columns.
        self.grid = summary.tolerance if node.size >= SHARED_ROWS else 0
        self.finest = FINEST_BLOCK

    cdef inline int32_t count_rows(self, const Item* items, int32_t count) noexcept nogil:
        """How many rows these items stand for."""
        if not (self.rows_before and count):
            return count
        return self.rows_before[place_of(items[0]) + count] - self.rows_before[place_of(items[0])]

    cdef inline void clear(self) noexcept nogil:
        memset(self.near, 0, self.width * sizeof(int64_t))
        self.near_units = 0

    cdef inline double gain(self) noexcept nogil:
        return self.base - (self.side_cost(False) + self.side_cost(True))

    cdef inline double true_gain(self, const Node* node, double gain) noexcept nogil:
        """From the node's units to weight times impurity."""
        return gain * node.summary.unit_weight * node.summary.unit_cost / self.n_outputs

    cdef void weigh(self, Node* node) noexcept nogil:
        """Sum the node's weights and write them as units. Small whole weights are their own units."""
        cdef Summary* summary = &node.summary
        cdef const double* weights = node.rows.weights
        cdef double total = 0, scale = 1
        cdef bint whole = True, ones = True
        cdef int32_t place
        cdef int exponent
        summary.weight, summary.total_units, summary.unit_weight = node.size, node.size, 1
        for place in range(node.size if weights else 0):
            total += weights[place]
            ones &= weights[place] == 1
            whole &= weights[place] == <int32_t>min(weights[place], INT32_MAX)
        if ones:
            return
        if not whole or total >= self.n_tabulated:
            frexp(total, &exponent)
            scale = ldexp(1, min(UNIT_BITS - exponent, LARGEST_EXPONENT))
        summary.weight, summary.total_units, summary.unit_weight = total, 0, 1 / scale
        summary.units = node.rows.units
        for place in range(node.size):
            node.rows.units[place] = max(<int64_t>(weights[place] * scale), 1)
            summary.total_units += node.rows.units[place]

    cdef inline double split_information(self, int64_t near_units) noexcept nogil:
        cdef double total = self.total_units
        return -(xlog2x(near_units / total) + xlog2x((self.total_units - near_units) / total))

    cdef inline double needed_score(self) noexcept nogil:
        """Later columns and higher thresholds lose ties; only some sweeps can still find a lower one."""
        cdef double own = self.sweep.best.score
        own += -self.margin if self.sweep.step < 0 or self.sweep.variant else self.margin
        return max(own, self.sweep.rival + self.margin)

    cdef void consider(self, int32_t moved, double gain) noexcept nogil:
        """Keep the present cut if it is allowed and the best so far."""
        cdef Sweep* sweep = &self.sweep
        cdef int32_t near_rows = sweep.extra_rows + self.count_rows(sweep.first, moved)
        cdef double near_mean, far_mean
        if min(near_rows, self.n_rows - near_rows) < self.least_rows:
            return
        if min(self.near_units, self.total_units - self.near_units) < self.least_units:
            return
        if sweep.direction:
            near_mean, far_mean = self.side_mean(False), self.side_mean(True)
            if min(near_mean, far_mean) < self.node.lower or max(near_mean, far_mean) > self.node.upper:
                return
            if (near_mean - far_mean) * sweep.direction > 0:
                return
        cdef double information = 1
        if self.by_ratio:
            information = self.split_information(self.near_units)
            if gain + self.margin < self.needed_score() * information + sweep.handicap:
                return
            gain = self.gain()  # afresh: dividing would magnify what a running sum has gathered in rounding
        cdef int32_t cut = sweep.origin + moved * sweep.step
        self.propose(Split(0, gain, cut, sweep.step < 0, sweep.variant), information)

    cdef inline void propose(self, Split split, double information) noexcept nogil:
        """Score an allowed split, and keep it if it is the best so far."""
        cdef Split* best = self.sweep.best
        split.score = split.gain - self.sweep.handicap
        if self.by_ratio:
            split.score = 0 if fabs(split.score) <= self.margin else split.score / information
        if self.grid:
            split.score = rint(split.score / self.grid) * self.grid
        if not split.score > self.sweep.rival + self.margin:
            return
        if split.score > best.score + self.margin or (
            split.score >= best.score - self.margin and position_of(&split) < position_of(best)
        ):
            best[0] = split
            if not self.by_ratio:
                self.bar = self.needed_score()

    cdef void run(self) noexcept nogil:
        """Make the sweep, in blocks of fixed lengths, so that sums round alike whatever is skipped.

        Gain strays by about √rows on noise, so a bound can rule out about that many cuts at once.
        """
        cdef int64_t length = self.finest
        self.bar = self.needed_score()
        if self.sweep.count <= 2 * length and not self.by_ratio:
            self.inspect(0, self.sweep.count)
            return
        while (2 * length) * (2 * length) <= <int64_t>(self.finest // FINEST_BLOCK) * self.node.size:
            length *= 2
        self.cover(0, self.sweep.count, length)

    cdef void cover(self, int32_t moved, int32_t end, int64_t length) noexcept nogil:
        """Take the sweep from `moved` to `end`, skipping what blocks of this length it can."""
        cdef const Item* block
        cdef int32_t stop, count, i
        cdef double gain
        while moved < end:
            stop = <int32_t>min(moved + length, end)
            count = stop - moved
            block = self.sweep.first + (moved if self.sweep.step > 0 else 1 - stop)
            if self.sweep.step < 0 and count < 2 * LOOK_AHEAD:  # hardware does not foresee this zigzag
                for i in range(count // ITEMS_A_LINE):
                    prefetch(block + i * ITEMS_A_LINE - LOOK_AHEAD)
            if self.by_ratio:
                self.set_bar_by_ratio(block, count)
            if key_of(block[0]) == key_of(block[count - 1]):
                self.move(block, count, 1)
                if is_cut(&self.sweep, stop):
                    gain = self.gain()
                    if gain > self.bar:
                        self.consider(stop, gain)
            elif not self.leap(block, count):
                if length > self.finest:
                    self.cover(moved, stop, max(length // BLOCK_FACTOR, self.finest))
                else:
                    self.inspect(moved, stop)
            moved = stop

    cdef void set_bar_by_ratio(self, const Item* block, int32_t count) noexcept nogil:
        """Split information is concave, so within a block it is least at one of the ends."""
        cdef int64_t end = self.near_units + weight_of(block, count, self.node.summary.units)
        self.bar = self.needed_score()
        if self.bar > 0:
            self.bar *= min(self.split_information(self.near_units), self.split_information(end))
            self.bar -= self.margin
        else:
            self.bar = -INFINITY


cdef inline bint is_cut(const Sweep* sweep, int32_t moved) noexcept nogil:
    """Whether a threshold can lie after this many items. One can after the last: other rows lie beyond."""
    cdef const Item* following = sweep.first + moved * sweep.step
    return moved == sweep.count or key_of(following[0]) != key_of(following[-sweep.step])


cdef inline int64_t position_of(const Split* split) noexcept nogil:
    return (<int64_t>split.cut + split.common_left) * MOST_ORDERINGS + split.variant


cdef inline int64_t number_at(const int64_t* numbers, Item item, Py_ssize_t stride) noexcept nogil:
    """The test lets the compiler make a copy of each loop for one output, with no multiplication."""
    return numbers[place_of(item) * stride] if stride > 1 else numbers[place_of(item)]


cdef inline int64_t sum_at(
    const Item* items, Py_ssize_t count, const int64_t* numbers, Py_ssize_t stride
) noexcept nogil:
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += number_at(numbers, items[i], stride)
    return total


cdef inline int64_t weight_of(const Item* items, Py_ssize_t count, const int64_t* units) noexcept nogil:
    return sum_at(items, count, units, 1) if units else count
