# The inner loops of Gini impurity and entropy: bounds on a block of cuts, and the cuts one by one.

cdef struct Pair:
    int64_t units, ones  # the weight of some rows, and of those among them in the second class


cdef inline Pair sum_pair(
    const Item* items, Py_ssize_t count, const int32_t* labels, const int64_t* units
) noexcept nogil:
    cdef int64_t total = 0, ones = 0
    cdef Py_ssize_t i
    if not units:
        for i in range(count):
            ones += labels[place_of(items[i])]
        return Pair(count, ones)
    for i in range(count):
        total += units[place_of(items[i])]
        ones += units[place_of(items[i])] * labels[place_of(items[i])]
    return Pair(total, ones)


cdef inline void count_in_registers(
    const Item* items, Py_ssize_t count, const int32_t* labels, Py_ssize_t width, int64_t sign, int64_t* sums
) noexcept nogil:
    """Count up to 16 classes in the nibbles of one word, then in the bytes of two.

    A counter in memory takes four times as long when most rows are of one class: each waits for the last.
    """
    cdef uint64_t nibbles, low_nibbles = 0x0F0F0F0F0F0F0F0FULL
    cdef uint64_t counts[2]
    cdef Py_ssize_t length, i, label
    while count:
        counts[0] = counts[1] = 0
        length = min(count, 248)  # whole groups of eight, and few enough for a byte
        count -= length
        while length:
            nibbles = 0
            if length >= 8:
                for i in range(8):
                    nibbles += <uint64_t>1 << (4 * labels[place_of(items[i])])
                items, length = items + 8, length - 8
            else:
                for i in range(length):
                    nibbles += <uint64_t>1 << (4 * labels[place_of(items[i])])
                length = 0
            counts[0] += nibbles & low_nibbles
            counts[1] += (nibbles >> 4) & low_nibbles
        for label in range(width):
            sums[label] += sign * <int64_t>((counts[label & 1] >> (8 * (label >> 1))) & 255)


cdef inline double pair_entropy(const double* xlogx, int64_t units, int64_t ones) noexcept nogil:
    return entropy_term(xlogx, units) - (entropy_term(xlogx, ones) + entropy_term(xlogx, units - ones))


cdef inline double pair_gain(
    Impurity impurity, double base, Pair total, int64_t units, int64_t ones
) noexcept nogil:
    cdef int64_t far_units = total.units - units, far_ones = total.ones - ones
    cdef double contrast
    if impurity.is_gini:
        contrast = <double>ones * far_units - <double>far_ones * units
        return 2 * contrast * contrast / max(<double>units * far_units * total.units, 1)
    cdef double far_cost = pair_entropy(impurity.xlogx, far_units, far_ones)
    return base - (pair_entropy(impurity.xlogx, units, ones) + far_cost)


cdef inline double chi_square(Pair total, int64_t units, int64_t ones) noexcept nogil:
    """In bits. The gain in entropy is never more, and this takes no logarithm."""
    cdef double contrast = <double>ones * (total.units - units) - <double>(total.ones - ones) * units
    cdef double margins = <double>units * (total.units - units) * total.ones * (total.units - total.ones)
    return contrast * contrast * total.units / (margins * log(2))


cdef inline bint leap_two_classes(Classes self, const Item* items, Py_ssize_t count) noexcept nogil:
    """Gain is convex in the two counts, so it is greatest where none or all of a class have moved."""
    cdef Pair block = sum_pair(items, count, self.node.rows.labels, self.node.summary.units)
    cdef Pair total = Pair(self.total_units, self.total[1])
    cdef int64_t units = self.near_units, ones = self.near[1], zeros = block.units - block.ones
    # Moving one class first strays furthest from the node's own mix, and so bounds the ends as well.
    cdef double ceiling = max(
        pair_gain(self.impurity, self.base, total, units + block.ones, ones + block.ones),
        pair_gain(self.impurity, self.base, total, units + zeros, ones),
    )
    if not ceiling < self.bar:
        return False
    self.near_units += block.units
    self.near[0] += zeros
    self.near[1] += block.ones
    return True


cdef void inspect_two_classes(Classes self, int32_t moved, int32_t stop) noexcept nogil:
    cdef const int32_t* labels = self.node.rows.labels
    cdef const int64_t* row_units = self.node.summary.units
    cdef Py_ssize_t step = self.sweep.step
    cdef const Item* item = self.sweep.first + moved * step
    cdef Impurity impurity = self.impurity
    cdef Pair total = Pair(self.total_units, self.total[1])
    cdef int64_t units = self.near_units, ones = self.near[1], weight
    cdef double gain, base = self.base, bar = self.bar
    cdef bint needs_logs = not (impurity.is_gini or impurity.xlogx)
    while moved < stop:
        weight = row_units[place_of(item[0])] if row_units else 1
        units += weight
        ones += weight * labels[place_of(item[0])]
        item += step
        moved += 1
        if needs_logs and (chi_square(total, units, ones) < bar or not is_cut(&self.sweep, moved)):
            continue
        gain = pair_gain(impurity, base, total, units, ones)
        if gain > bar and is_cut(&self.sweep, moved):
            self.near_units, self.near[0], self.near[1] = units, units - ones, ones
            self.consider(moved, gain)
            bar = self.bar
    self.near_units, self.near[0], self.near[1] = units, units - ones, ones


cdef double gini_ceiling(Classes self, int64_t block_units) noexcept nogil:
    """Gain is W·Σ (near_k − p_k·w)² / (w·(W − w)). Each deviation is taken at its greatest."""
    cdef double total = self.total_units, start = self.near_units, end = start + block_units
    cdef double share, deviation, squares = 0, inverse = 1 / total
    cdef Py_ssize_t label
    for label in range(self.width):
        share = self.total[label] * inverse
        deviation = self.near[label] - share * start
        deviation = max(
            deviation + (1 - share) * self.block[label], share * (block_units - self.block[label]) - deviation
        )
        squares += deviation * deviation
    return squares * total / min(start * (total - start), end * (total - end))


cdef double entropy_ceiling(Classes self, int64_t block_units) noexcept nogil:
    """The gain if each class of the block could join its cheaper side, as though it came alone."""
    cdef const double* xlogx = self.impurity.xlogx
    cdef int64_t near_units = self.near_units, far_units = self.total_units - near_units - block_units
    cdef int64_t near, far, moving
    cdef double near_term = entropy_term(xlogx, near_units), far_term = entropy_term(xlogx, far_units)
    cdef double cost = self.n_outputs * (near_term + far_term), joins_near, joins_far
    cdef Py_ssize_t label
    for label in range(self.width):
        near, moving = self.near[label], self.block[label]
        far = self.total[label] - near - moving
        joins_near = entropy_term(xlogx, near_units + moving) - near_term
        joins_near -= entropy_term(xlogx, near + moving) + entropy_term(xlogx, far)
        joins_far = entropy_term(xlogx, far_units + moving) - far_term
        joins_far -= entropy_term(xlogx, far + moving) + entropy_term(xlogx, near)
        cost += min(joins_near, joins_far)
    return self.base - cost


cdef void inspect_gini(Classes self, int32_t moved, int32_t stop) noexcept nogil:
    """Updates both sides' sums of squares, so that a row costs the same at any number of classes."""
    cdef const int32_t* labels = self.node.rows.labels
    cdef const int64_t* row_units = self.node.summary.units
    cdef const int64_t* total = self.total
    cdef int64_t* near = self.near
    cdef Py_ssize_t label, step = self.sweep.step
    cdef const Item* item = self.sweep.first + moved * step
    cdef int64_t units = self.near_units, total_units = self.total_units, weight, pair_sum
    cdef double near_squares = 0, far_squares = 0, sides, merit, gain, needed = self.bar - self.base
    for label in range(self.width):
        near_squares += <double>near[label] * near[label]
        far_squares += <double>(total[label] - near[label]) * (total[label] - near[label])
    while moved < stop:
        label = labels[place_of(item[0])]
        weight = row_units[place_of(item[0])] if row_units else 1
        pair_sum = 2 * near[label] + weight
        near[label] += weight
        near_squares += <double>weight * pair_sum
        far_squares -= <double>weight * (2 * total[label] - pair_sum)
        units += weight
        item += step
        moved += 1
        sides = <double>units * (total_units - units)  # gain is base + merit / sides
        merit = near_squares * (total_units - units) + far_squares * units
        if merit > needed * sides and is_cut(&self.sweep, moved):
            self.near_units = units
            # A far side that is nearly empty has lost its digits to the subtractions.
            gain = self.gain() if total_units - units < units // 16 else self.base + merit / sides
            self.consider(moved, gain)
            needed = self.bar - self.base
    self.near_units = units


cdef void inspect_entropy(Classes self, int32_t moved, int32_t stop) noexcept nogil:
    """Updates the moving class's term alone, so that a row costs the same at any number of classes."""
    cdef const int32_t* labels = self.node.rows.labels
    cdef const int64_t* row_units = self.node.summary.units
    cdef const double* xlogx = self.impurity.xlogx
    cdef const int64_t* total = self.total
    cdef int64_t* near = self.near
    cdef double* terms = self.terms
    cdef Py_ssize_t label, step = self.sweep.step
    cdef const Item* item = self.sweep.first + moved * step
    cdef int64_t units = self.near_units, total_units = self.total_units, weight, count
    cdef double term, gain, summed = self.base, bar = self.bar
    for label in range(self.width):
        terms[label] = entropy_term(xlogx, near[label]) + entropy_term(xlogx, total[label] - near[label])
        summed += terms[label]
    while moved < stop:
        label = labels[place_of(item[0])]
        weight = row_units[place_of(item[0])] if row_units else 1
        count = near[label] + weight
        term = entropy_term(xlogx, count) + entropy_term(xlogx, total[label] - count)
        summed += term - terms[label]
        near[label], terms[label] = count, term
        units += weight
        item += step
        moved += 1
        if not xlogx and not is_cut(&self.sweep, moved):
            continue
        gain = summed - (entropy_term(xlogx, units) + entropy_term(xlogx, total_units - units))
        if gain > bar and is_cut(&self.sweep, moved):
            self.near_units = units
            self.consider(moved, gain)
            bar = self.bar
    self.near_units = units
