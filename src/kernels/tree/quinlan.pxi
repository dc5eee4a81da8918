# How C4.5, release 8, chooses a test. Gains are taken over the rows whose value is known.

cdef double NEGLIGIBLE = 1e-6  # in bits a row, and in weight
cdef double AVERAGE_SLACK = 1e-3  # a gain this far below the average still counts as reaching it
cdef double MANY_LEVELS = 0.3  # a column with this many categories a row is left out of the average
cdef double SIDE_SHARE = 0.1, SIDE_LIMIT = 25  # a threshold leaves this share of an average class each side


cdef class QuinlanSearcher(Searcher):
    cdef Classes classes
    cdef double n_classes, many_levels

    def __init__(self, problem, Classes criterion):
        Searcher.__init__(self, problem, criterion)
        self.classes, self.n_classes, self.shares_missing = criterion, problem.n_slots, True
        self.many_levels = MANY_LEVELS * problem.total_weight
        if problem.n_levels.min() >= self.many_levels:
            self.many_levels = INFINITY

    cdef int search(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        """Give each span its best split: the gain in bits a row, and the gain ratio as its score."""
        cdef Layout layout
        cdef Partition outcome
        cdef Span* span
        cdef int32_t position
        cdef double total = node.summary.total_units
        for position in range(first, last):
            span = node.spans + position
            span.best = Split(-INFINITY, 0, 0, False, 0)
            layout = self.lay_out(node, span)
            self.classes.attach(node)
            if layout.n_missing:
                self.classes.set_aside(span.items + layout.present, layout.n_missing)
            if self.n_levels[span.column]:
                self.classes.least_units -= NEGLIGIBLE / node.summary.unit_weight
                outcome = self.weigh_categories(span, self.list_categories(span) - (layout.n_missing > 0))
            else:
                outcome = self.best_threshold(node, span, layout)
            span.best.score = -INFINITY
            if outcome.n_large >= 2:
                outcome.information -= xlog2x((node.summary.total_units - self.classes.total_units) / total)
                span.best.gain = outcome.gain / total
                span.best.score = span.best.gain / outcome.information

    cdef Partition best_threshold(self, const Node* node, Span* span, Layout layout) noexcept nogil:
        """The threshold of greatest gain, charged for the bits that it takes to name it (MDL)."""
        cdef double unit = node.summary.unit_weight, total = node.summary.total_units
        cdef int64_t known = self.classes.total_units
        cdef double least = SIDE_SHARE * known * unit / self.n_classes
        cdef double floor = self.limits.min_weight_leaf
        least = floor if least <= floor else min(least, SIDE_LIMIT)
        self.classes.least_units = (least - NEGLIGIBLE) / unit
        cdef int32_t n_cuts = self.count_cuts(span.items, layout.gap, 1, layout.n_common > 0)
        n_cuts += self.count_cuts(span.items + layout.present - 1, layout.present - layout.gap, -1, True)
        if n_cuts == 0:
            return Partition(0, 0, 0)

        cdef double charge = log2(n_cuts) / unit
        cdef Sweep* sweep = &self.classes.sweep
        sweep.best, sweep.rival, sweep.handicap = &span.best, charge, 0
        self.classes.margin, self.classes.grid = NEGLIGIBLE * total, 0
        layout.n_missing = 0
        self.sweep_both_ways(span, layout, False)
        if span.best.score == -INFINITY:
            return Partition(0, 0, 0)
        cdef int32_t cut = span.best.cut
        cdef int64_t side = weight_of(span.items, cut, node.summary.units)
        if span.best.common_left:
            side = weight_of(span.items + cut, layout.present - cut, node.summary.units)
        return Partition(span.best.gain - charge, -xlog2x(side / total) - xlog2x((known - side) / total), 2)

    cdef int32_t count_cuts(self, const Item* item, int32_t count, int step, bint rows_beyond) noexcept nogil:
        """How many thresholds of a sweep leave enough weight on both sides."""
        cdef const int64_t* units = self.classes.node.summary.units
        cdef int64_t near = 0, least = <int64_t>ceil(self.classes.least_units)
        cdef int64_t most = self.classes.total_units - least
        cdef int32_t i, n_cuts = 0
        for i in range(count):
            near += units[place_of(item[0])] if units else 1
            if least <= near <= most:
                n_cuts += rows_beyond if i == count - 1 else key_of(item[0]) != key_of(item[step])
            item += step
        return n_cuts

    cdef bint choose(self, Node* node) except -1 nogil:
        """The greatest gain ratio among the splits of at least average gain."""
        cdef double total = 0, best = 0
        cdef int32_t position, counted = 0
        cdef const Span* span
        for position in range(node.n_spans):
            span = node.spans + position
            if span.best.score > -INFINITY and self.n_levels[span.column] < self.many_levels:
                total += span.best.gain
                counted += 1
        for position in range(node.n_spans if counted else 0):
            span = node.spans + position
            if span.best.gain >= total / counted - AVERAGE_SLACK and span.best.score > best + NEGLIGIBLE:
                best, node.chosen = span.best.score, position
        return best > 0
