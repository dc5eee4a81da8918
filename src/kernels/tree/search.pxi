# The search for a node's best split, and the marking of the child that each row goes to.

cdef enum:
    FREE_CATEGORIES = 8  # a search among this many gains about as much by chance as one among thresholds
    FEW_CATEGORIES = 8  # trying every subset of this many moves each row at most 16 times
    EVERY_SUBSET = MOST_ORDERINGS  # as the variant of a split, whose `cut` then has a bit for each category
    SUMS_A_MOVE = 16  # clearing this many sums takes as long as taking one row back
    SCOUTED_ROWS = 64  # a smaller node has too few cuts to skip


# A numeric column in a node: items[:gap], the rows of the common value, items[gap:present], the missing.
cdef struct Layout:
    int32_t gap, present, n_missing, n_common


# The outcome of a split into any number of children.
cdef struct Partition:
    double gain, information
    int32_t n_large  # children that meet the limits on a leaf


cdef class Searcher:
    """Finds the split of greatest gain. Ties go to the lowest column, then the lowest threshold."""

    cdef Criterion criterion
    cdef Limits limits
    cdef const Column* columns
    cdef const int32_t* n_levels  # 0 for a numeric column
    cdef const int8_t* directions
    cdef Buffer category_list
    cdef Group* categories
    cdef bint shares_missing, is_binned
    cdef Histograms histograms
    cdef SpotSorter spot_sorter

    def __init__(self, problem, Criterion criterion):
        self.criterion, self.limits = criterion, criterion.limits
        self.columns = <Column*>address(problem.columns, sizeof(Column))
        self.n_levels = <int32_t*>address(problem.n_levels, 4)
        self.directions = <int8_t*>address(problem.directions, 1)
        self.category_list, self.is_binned = Buffer(), problem.is_binned
        self.histograms = Histograms(problem) if problem.n_codes else None
        self.spot_sorter = None if problem.unsorted is None else SpotSorter(problem)

    cdef inline const Span* in_order(self, const Node* node, const Span* span) except NULL nogil:
        """The span with its items. The criterion is pointed at the node whose rows they are."""
        self.criterion.node = node
        if span.items:
            return span
        if not node.histogram:
            return self.spot_sorter.sort(node, span)
        self.criterion.node = self.histograms.present(node, span)
        return &self.histograms.span

    cdef int search(self, Node* node, int32_t first, int32_t last) except -1 nogil:
        """Give each of these spans its best split, unless that cannot beat an earlier one's."""
        cdef double tolerance = node.summary.tolerance, needed
        cdef double rival = -INFINITY  # the best score so far
        cdef double floor = -INFINITY  # just low enough for an earlier column to tie with the scout
        cdef double perfect = INFINITY if self.criterion.by_ratio else node.summary.cost - tolerance / 4
        cdef int32_t position, scout = -1
        self.criterion.attach(node)
        if node.size >= SCOUTED_ROWS and first <= node.promising < last:
            scout = node.promising  # a good score, found early, lets bounds skip more of the other columns
            self.search_span(node, node.spans + scout, rival)
            floor = node.spans[scout].best.score - 2 * tolerance
        for position in range(first, last):
            needed = INFINITY if rival >= perfect else max(rival, floor)
            if position != scout:
                self.search_span(node, node.spans + position, needed)
            rival = max(rival, node.spans[position].best.score)

    cdef inline int search_span(self, const Node* node, Span* kept, double rival) except -1 nogil:
        cdef Sweep* sweep = &self.criterion.sweep
        kept.best = Split(-INFINITY, 0, 0, False, 0)
        if not kept.drawn or rival == INFINITY:  # nothing beats a perfect split
            return 0
        cdef const Span* span = self.in_order(node, kept)
        node = self.criterion.node
        sweep.best, sweep.rival, sweep.handicap, sweep.direction = &kept.best, rival, 0, 0
        if not varies(span, node.size):
            kept.count = 0
        elif self.n_levels[span.column]:
            self.search_categories(node, span)
        elif self.limits.random:
            self.draw_threshold(node, span)
        else:
            self.search_thresholds(node, span)

    cdef int ensure_one_varies(self, Node* node) except -1 nogil:
        """If every column drawn is constant, draw on until one is not."""
        cdef int32_t position
        for position in range(node.n_spans):
            if node.spans[position].drawn and node.spans[position].count:
                return 0
        self.criterion.attach(node)
        cdef Span* span = draw_another(node)
        while span:
            span.drawn = True
            self.search_span(node, span, -INFINITY)
            span = NULL if span.count else draw_another(node)

    cdef bint choose(self, Node* node) except -1 nogil:
        """Set `node.chosen`, and say whether that split is worth making."""
        cdef double best = -INFINITY
        cdef int32_t position
        self.ensure_one_varies(node)
        for position in range(node.n_spans):
            if node.spans[position].best.score > best + node.summary.tolerance / 2:
                best, node.chosen = node.spans[position].best.score, position
        if best == -INFINITY:
            return False
        cdef double gain = max(node.spans[node.chosen].best.gain, 0) + node.summary.tolerance
        return self.criterion.true_gain(node, gain) >= self.limits.min_gain

    # Thresholds

    cdef inline Layout lay_out(self, const Node* node, const Span* span) noexcept nogil:
        cdef int32_t present = count_below(span.items, span.count, MISSING_KEY), gap = present
        if span.count < node.size:
            gap = count_below(span.items, present, self.columns[span.column].common_key)
        return Layout(gap, present, span.count - present, node.size - span.count)

    cdef inline void begin(self, const Span* span, Layout layout, int step, bint missing_left) noexcept nogil:
        """Start a sweep from one end towards the common value, whose rows are thus never visited."""
        cdef Sweep* sweep = &self.criterion.sweep
        sweep.step, sweep.variant, sweep.extra_rows = step, missing_left, 0
        sweep.direction = step * self.directions[span.column]
        if step > 0:
            sweep.first, sweep.origin, sweep.count = span.items, 0, layout.gap
            if not layout.n_common:  # nothing lies beyond the last run
                sweep.count = count_below(span.items, layout.gap, key_of(span.items[layout.gap - 1]))
        else:
            sweep.first, sweep.origin = span.items + layout.present - 1, layout.present
            sweep.count = layout.present - layout.gap
        self.criterion.clear()
        if layout.n_missing and missing_left == (step > 0):
            self.criterion.move(span.items + layout.present, layout.n_missing, 1)
            sweep.extra_rows = self.criterion.count_rows(span.items + layout.present, layout.n_missing)

    cdef void sweep_both_ways(self, const Span* span, Layout layout, bint missing_left) noexcept nogil:
        if layout.gap:
            self.begin(span, layout, 1, missing_left)
            self.criterion.run()
        if layout.gap < layout.present:
            self.begin(span, layout, -1, missing_left)
            self.criterion.run()

    cdef void try_missing_alone(self, const Span* span, Layout layout) noexcept nogil:
        self.begin(span, layout, -1, False)
        self.criterion.consider(0, self.criterion.gain())

    cdef void search_thresholds(self, const Node* node, const Span* span) noexcept nogil:
        cdef Layout layout = self.lay_out(node, span)
        self.sweep_both_ways(span, layout, False)
        if layout.n_missing:
            self.try_missing_alone(span, layout)
            self.sweep_both_ways(span, layout, True)

    cdef void draw_threshold(self, const Node* node, const Span* span) noexcept nogil:
        """Try one threshold, uniform between the least and the greatest value."""
        cdef Layout layout = self.lay_out(node, span)
        cdef uint64_t seed = scramble(node.seed, span.column)
        cdef uint32_t common = self.columns[span.column].common_key
        cdef uint32_t low = key_of(span.items[0]) if layout.gap else common, high = common
        if layout.gap < layout.present or not layout.n_common:
            high = key_of(span.items[layout.present - 1])
        if low == high:
            self.try_missing_alone(span, layout)
            return
        cdef double share = uniform(seed, 0)
        cdef uint32_t key = to_key(<float>(from_key(low) * (1 - share) + from_key(high) * share))
        key = min(max(key, low), high - 1)
        cdef int32_t cut = count_below(span.items, layout.present, key + 1)
        cdef bint backward = layout.n_common and key >= common
        cdef int32_t moved = layout.present - cut if backward else cut
        self.begin(span, layout, -1 if backward else 1, layout.n_missing and uniform(seed, 1) < 0.5)
        self.criterion.move(span.items + (cut if backward else 0), moved, 1)
        self.criterion.consider(moved, self.criterion.gain())

    # Categories

    cdef int32_t list_categories(self, const Span* span) except -1 nogil:
        """Fill `categories` with the runs of a column, the missing last, and return their number."""
        cdef int32_t start = 0, count = 0
        self.categories = <Group*>self.category_list.reserve((self.n_levels[span.column] + 1) * sizeof(Group))
        while start < span.count:
            self.categories[count] = Group(0, start, run_length(span.items + start, span.count - start))
            start += self.categories[count].count
            count += 1
        return count

    cdef void order_categories(
        self, const Node* node, const Span* span, int32_t count, int ordering
    ) noexcept nogil:
        cdef Group* category
        cdef int32_t i
        self.criterion.clear()
        self.criterion.choose_ordering(ordering)
        for i in range(count if count > 2 else 0):
            category = self.categories + i
            if self.limits.random:
                category.score = uniform(scramble(node.seed, span.column), category.start + 1)
            else:
                category.score = self.criterion.rank_category(span.items + category.start, category.count)
        sort_groups(self.categories, count)

    cdef int search_categories(self, const Node* node, const Span* span) except -1 nogil:
        cdef int32_t count = self.list_categories(span)
        cdef Sweep* sweep = &self.criterion.sweep
        if count > FREE_CATEGORIES and (self.limits.multiway or not self.limits.random):
            sweep.handicap = (count - FREE_CATEGORIES) * self.limits.category_penalty
            sweep.handicap *= self.criterion.chance_gain()
        if self.limits.multiway:
            self.try_multiway(span, count)
        elif self.limits.random:
            self.draw_subset(node, span, count)
        elif 2 < count <= FEW_CATEGORIES and not self.is_order_enough(span, count):
            self.try_every_subset(span, count)
        else:
            self.try_orderings(node, span, count)

    cdef bint is_order_enough(self, const Span* span, int32_t count) noexcept nogil:
        """Whether the best subset is known to be a cut of one order, which no limit on a leaf rules out."""
        cdef const int64_t* units = self.criterion.node.summary.units
        cdef Group category
        cdef int32_t i
        if not self.criterion.has_exact_order():
            return False
        for i in range(count if self.limits.min_samples_leaf > 1 or self.limits.min_weight_leaf else 0):
            category = self.categories[i]
            if self.rows_in(span, category) < self.criterion.least_rows:
                return False
            if weight_of(span.items + category.start, category.count, units) < self.criterion.least_units:
                return False
        return True

    cdef inline int32_t rows_in(self, const Span* span, Group category) noexcept nogil:
        return self.criterion.count_rows(span.items + category.start, category.count)

    cdef inline void move_category(self, const Span* span, int32_t position, int64_t sign) noexcept nogil:
        cdef Group category = self.categories[position]
        self.criterion.move(span.items + category.start, category.count, sign)
        self.criterion.sweep.extra_rows += sign * self.rows_in(span, category)

    cdef inline void consider_categories(self, int32_t cut) noexcept nogil:
        self.criterion.sweep.origin, self.criterion.sweep.step = cut, 1
        self.criterion.consider(0, self.criterion.gain())

    cdef void try_orderings(self, const Node* node, const Span* span, int32_t count) noexcept nogil:
        cdef int32_t ordering, i
        for ordering in range(self.criterion.n_orderings() if count > 2 else 1):
            self.order_categories(node, span, count, ordering)
            self.criterion.sweep.variant, self.criterion.sweep.extra_rows = ordering, 0
            for i in range(count - 1):
                self.move_category(span, i, 1)
                self.consider_categories(i + 1)

    cdef void draw_subset(self, const Node* node, const Span* span, int32_t count) noexcept nogil:
        """Each category tosses a coin for its side, but neither side is left empty."""
        cdef int32_t cut = 0
        self.order_categories(node, span, count, 0)
        self.criterion.sweep.variant, self.criterion.sweep.extra_rows = 0, 0
        while cut == 0 or (cut < count - 1 and self.categories[cut].score < 0.5):
            self.move_category(span, cut, 1)
            cut += 1
        self.consider_categories(cut)

    cdef void try_every_subset(self, const Span* span, int32_t count) noexcept nogil:
        """In Gray's code each step moves one category: the smallest most often, the largest never."""
        cdef Group by_size[FEW_CATEGORIES]
        cdef int32_t i, step, moving, near = 0, everything = (1 << count) - 1
        for i in range(count):
            by_size[i] = Group(self.categories[i].count, i, 0)
        sort_groups(by_size, count)
        self.criterion.clear()
        self.criterion.sweep.variant, self.criterion.sweep.extra_rows = EVERY_SUBSET, 0
        for step in range(1, 1 << (count - 1)):
            i = 0
            while not (step >> i) & 1:
                i += 1
            moving = by_size[i].start
            near ^= 1 << moving
            self.move_category(span, moving, 1 if (near >> moving) & 1 else -1)
            self.consider_categories(min(near, near ^ everything))  # the last category always goes right

    cdef Partition weigh_categories(self, const Span* span, int32_t count) noexcept nogil:
        """The outcome of giving each of the first `count` categories a child."""
        cdef Partition outcome = Partition(self.criterion.base, 0, 0)
        cdef Group category
        cdef int32_t i
        cdef int64_t units
        self.criterion.clear()
        for i in range(count):
            category = self.categories[i]
            self.criterion.move(span.items + category.start, category.count, 1)
            units = self.criterion.near_units
            outcome.gain -= self.criterion.side_cost(False)
            outcome.information -= xlog2x(<double>units / self.criterion.node.summary.total_units)
            if units >= self.criterion.least_units:
                outcome.n_large += self.rows_in(span, category) >= self.criterion.least_rows
            if category.count * SUMS_A_MOVE < self.criterion.width:
                self.criterion.move(span.items + category.start, category.count, -1)
            else:
                self.criterion.clear()
        return outcome

    cdef void try_multiway(self, const Span* span, int32_t count) noexcept nogil:
        cdef Partition outcome = self.weigh_categories(span, count)
        if outcome.n_large == count:
            self.criterion.propose(Split(0, outcome.gain, 0, False, 0), outcome.information)

    # Marking

    cdef int32_t count_children(self, const Node* node) except -1 nogil:
        cdef const Span* span = node.spans + node.chosen
        if self.limits.multiway and self.n_levels[span.column]:
            return self.list_categories(self.in_order(node, span))
        return 2

    cdef int32_t mark(self, Node* node, Records records) except -1 nogil:
        """Record the chosen test, write each row's child in `rows.moves`, and count the children."""
        cdef int32_t column = node.spans[node.chosen].column
        cdef TestRecord test = TestRecord(node.name, column, NO_ROW, NO_ROW, -1, 0, 2)
        if self.n_levels[column]:
            self.criterion.attach(node)
        cdef const Span* span = self.in_order(node, node.spans + node.chosen)
        cdef const Node* view = self.criterion.node
        if view != node and not self.is_binned:
            self.histograms.name_stand_ins()
        if self.n_levels[column]:
            self.mark_categories(view, span, &test, records)
        else:
            self.mark_threshold(view, span, &test)
        if view != node and node.rows.ids:
            self.histograms.pass_on_marks(node)
        if self.shares_missing:
            node.n_shared = self.lay_out(node, span).n_missing
        records.add_test(test)
        return test.n_children

    cdef inline int32_t witness(self, const Node* node, Item item) noexcept nogil:
        """What a record holds in place of the item's value: its row, or the code of its bin."""
        return <int32_t>key_of(item) if self.is_binned else node.rows.ids[place_of(item)]

    cdef void mark_threshold(self, const Node* node, const Span* span, TestRecord* test) noexcept nogil:
        cdef Layout layout = self.lay_out(node, span)
        cdef int32_t cut = span.best.cut, place
        cdef bint common_left = span.best.common_left
        # All rows start with the common value's branch, or else the larger; items correct the rest.
        cdef int32_t usual = not common_left if layout.n_common else cut < node.size - cut
        cdef uint32_t* moves = node.rows.moves
        for place in range(node.size):
            moves[place] = usual
        if usual:
            mark_items(moves, span.items, cut, 0)
        else:
            mark_items(moves, span.items + cut, layout.present - cut, 1)
        if layout.n_missing and self.shares_missing:
            mark_items(moves, span.items + layout.present, layout.n_missing, EVERY_CHILD)
        elif layout.n_missing:
            test.missing_branch = not span.best.variant
            mark_items(moves, span.items + layout.present, layout.n_missing, test.missing_branch)

        cdef bint at_common = layout.n_common and cut == layout.gap
        test.row_below = COMMON_ROW
        if not (at_common and common_left):
            test.row_below = self.witness(node, span.items[cut - 1])
        if at_common and not common_left:
            test.row_above = COMMON_ROW
        elif cut < layout.present:
            test.row_above = self.witness(node, span.items[cut])

    cdef int mark_categories(
        self, const Node* node, const Span* span, TestRecord* test, Records records
    ) except -1 nogil:
        cdef int32_t count = self.list_categories(span), i, branch
        cdef Group* category
        if self.limits.multiway:
            test.n_children = count
        elif span.best.variant != EVERY_SUBSET:
            self.order_categories(node, span, count, span.best.variant)
        for i in range(count):
            category = self.categories + i
            if self.limits.multiway:
                branch = i
            elif span.best.variant == EVERY_SUBSET:
                branch = not (span.best.cut >> i) & 1
            else:
                branch = i >= span.best.cut
            if key_of(span.items[category.start]) != MISSING_KEY:
                records.add_route(self.witness(node, span.items[category.start]), branch)
                test.n_routes += 1
            elif self.shares_missing:
                branch, test.n_children = EVERY_CHILD, count - 1
            else:
                test.missing_branch = branch
            mark_items(node.rows.moves, span.items + category.start, category.count, branch)


cdef inline void mark_items(uint32_t* moves, const Item* items, int32_t count, int32_t branch) noexcept nogil:
    cdef int32_t i
    for i in range(count):
        moves[place_of(items[i])] = branch
