# Squared error and Poisson deviance, which need only each side's weight and sum of y.

cdef double AMOUNT_LIMIT = 2.0 ** 61  # on the sum of a node's amounts, in magnitude
cdef double FINEST_AMOUNT = 1e-300  # its inverse still fits a float
cdef double FINEST_COST = 1e-280  # below this, some of its squares may have vanished

SCALE_LIMITS = UNIT_BITS, LARGEST_EXPONENT, AMOUNT_LIMIT, FINEST_AMOUNT


cdef class Numbers(Criterion):
    """What the criteria of regression share."""

    cdef const double* targets

    def __init__(self, problem):
        Criterion.__init__(self, problem)
        self.targets = <double*>address(problem.targets, 8)


cdef class Moments(Numbers):
    """Squared error. Amounts are measured from the node's mean, so that they sum to zero."""

    cdef double gather(self, Node* node, Py_ssize_t output, double* reach) noexcept nogil:
        """Leave y less its mean where the amounts will be. Returns the mean; `reach` rises to bound them."""
        cdef const double* weights = node.rows.weights
        cdef const int32_t* ids = node.rows.ids
        cdef const double* targets = self.targets + output
        cdef double* deviations = <double*>node.rows.amounts + output
        cdef Py_ssize_t place, n_outputs = self.n_outputs
        cdef double origin = targets[ids[heaviest(weights, NULL, node.size)] * n_outputs]
        cdef double offset = 0, spread = 0, squares = 0, deviation
        for place in range(node.size):
            deviation = targets[ids[place] * n_outputs] - origin
            deviations[place * n_outputs] = deviation
            offset += weights[place] * deviation if weights else deviation
            spread = max(spread, fabs(deviation))
        offset /= node.summary.weight
        for place in range(node.size):
            deviation = deviations[place * n_outputs] - offset
            deviations[place * n_outputs] = deviation
            squares += (weights[place] * deviation if weights else deviation) * deviation
        reach[0] = max(reach[0], spread + fabs(offset))
        node.summary.impurity += squares / (node.summary.weight * n_outputs)
        return origin + offset

    cdef int summarise(self, Node* node, Records records, bint searchable) except -1 nogil:
        cdef Summary* summary = &node.summary
        cdef Py_ssize_t output
        cdef double reach = 0
        self.weigh(node)
        summary.width = summary.n_values = self.n_outputs
        for output in range(self.n_outputs):
            summary.mean = self.gather(node, output, &reach)
            records.add_value(output, summary.mean)
        summary.pure = reach == 0
        if searchable and not summary.pure:
            summary.totals = <int64_t*>allocate(self.n_outputs * sizeof(int64_t))
            summary.unit_amount = max(reach / AMOUNT_LIMIT * summary.total_units, FINEST_AMOUNT)
            self.convert(node)

    cdef void convert(self, Node* node) noexcept nogil:
        """Turn what `gather` left into amounts."""
        cdef Summary* summary = &node.summary
        cdef const int64_t* units = summary.units
        cdef Py_ssize_t place, output, n_outputs = self.n_outputs
        cdef int64_t* amounts
        cdef int64_t total, amount
        cdef double scaled, weighted, scale = 1 / summary.unit_amount, cost = 0
        for output in range(n_outputs):
            amounts, total = node.rows.amounts + output, 0
            for place in range(node.size):
                memcpy(&scaled, amounts + place * n_outputs, 8)
                scaled *= scale
                weighted = scaled * units[place] if units else scaled
                amount = <int64_t>weighted
                memcpy(amounts + place * n_outputs, &amount, 8)
                total += amount
                cost += weighted * scaled
            amounts[0] -= total  # what rounding left over
            summary.totals[output] = 0
        summary.cost, summary.tolerance = cost, ROUNDING * cost
        summary.unit_cost = summary.unit_amount * summary.unit_amount

    cdef int read_census(self, Node* node, Records records, const double* census) except -1 nogil:
        cdef Summary* summary = &node.summary
        cdef const Spread* spreads = <const Spread*>census
        cdef Py_ssize_t output
        summary.width = summary.n_values = self.n_outputs
        summary.pure = True
        for output in range(self.n_outputs):
            summary.mean = spreads[output].mean
            summary.impurity += spreads[output].cost / (summary.weight * self.n_outputs)
            summary.pure &= spreads[output].low == spreads[output].high
            records.add_value(output, summary.mean)

    cdef void calibrate(self, Summary* summary) noexcept nogil:
        cdef double scale = <double>summary.total_units * self.n_outputs
        summary.unit_cost = summary.unit_amount * summary.unit_amount
        summary.cost = summary.impurity / summary.unit_amount / summary.unit_amount * scale
        if summary.impurity * min(summary.weight, 1) < FINEST_COST:  # take the most that it can be
            summary.cost = AMOUNT_LIMIT * AMOUNT_LIMIT / summary.total_units * self.n_outputs
        summary.tolerance = ROUNDING * summary.cost

    cdef int attach(self, const Node* node) except -1 nogil:
        Criterion.attach(self, node)
        self.scratch.reserve(self.n_outputs * sizeof(int64_t))

    cdef void move(self, const Item* items, Py_ssize_t count, int64_t sign) noexcept nogil:
        cdef Py_ssize_t output
        for output in range(self.n_outputs):
            self.near[output] += sign * sum_at(items, count, self.node.rows.amounts + output, self.n_outputs)
        self.near_units += sign * weight_of(items, count, self.node.summary.units)

    cdef double side_cost(self, bint far) noexcept nogil:
        cdef double squares = 0
        cdef Py_ssize_t output
        for output in range(self.n_outputs):
            squares += <double>self.near[output] * self.near[output]
        return -squares / (self.total_units - self.near_units if far else self.near_units)

    cdef double side_mean(self, bint far) noexcept nogil:
        cdef double units = self.near_units - self.total_units if far else self.near_units
        return self.node.summary.mean + self.near[0] / units * self.node.summary.unit_amount

    cdef double rank_category(self, const Item* items, int32_t count) noexcept nogil:
        cdef double amount = sum_at(items, count, self.node.rows.amounts + self.ordered_by, self.n_outputs)
        return amount / weight_of(items, count, self.node.summary.units)

    cdef bint leap(self, const Item* items, Py_ssize_t count) noexcept nogil:
        """Gain is W·Σ sum² / (w·(W − w)), and no sum strays further than all its rises or all its falls."""
        cdef int64_t* block = <int64_t*>self.scratch.start
        cdef int64_t end = self.near_units + weight_of(items, count, self.node.summary.units)
        cdef int64_t amount, total, rises
        cdef const int64_t* amounts
        cdef Py_ssize_t i, output, n_outputs = self.n_outputs
        cdef double furthest, squares = 0
        for output in range(n_outputs):
            amounts, total, rises = self.node.rows.amounts + output, 0, 0
            for i in range(count):
                amount = number_at(amounts, items[i], n_outputs)
                total += amount
                rises += max(amount, 0)
            furthest = max(self.near[output] + rises, rises - total - self.near[output])
            squares += furthest * furthest
            block[output] = total
        cdef double sides = min(
            <double>self.near_units * (self.total_units - self.near_units),
            <double>end * (self.total_units - end),
        )
        if not squares * self.total_units < self.bar * sides:
            return False
        for output in range(n_outputs):
            self.near[output] += block[output]
        self.near_units = end
        return True

    cdef void inspect(self, int32_t moved, int32_t stop) noexcept nogil:
        if self.n_outputs > 1:
            Criterion.inspect(self, moved, stop)
            return
        cdef const int64_t* amounts = self.node.rows.amounts
        cdef const int64_t* row_units = self.node.summary.units
        cdef Py_ssize_t step = self.sweep.step
        cdef const Item* item = self.sweep.first + moved * step
        cdef int64_t units = self.near_units, total_units = self.total_units, near = self.near[0]
        cdef double square, sides, needed = self.bar / total_units
        while moved < stop:
            near += amounts[place_of(item[0])]
            units += row_units[place_of(item[0])] if row_units else 1
            item += step
            moved += 1
            square, sides = <double>near * near, <double>units * (total_units - units)
            if square > needed * sides and is_cut(&self.sweep, moved):
                self.near_units, self.near[0] = units, near
                self.consider(moved, square / sides * total_units)
                needed = self.bar / total_units
        self.near_units, self.near[0] = units, near


cdef class Poisson(Moments):
    """Half the Poisson deviance. Amounts are measured from zero, since a side must have a positive sum."""

    cdef double gather(self, Node* node, Py_ssize_t output, double* reach) noexcept nogil:
        cdef double* values = <double*>node.rows.amounts + output
        cdef Py_ssize_t place, n_outputs = self.n_outputs
        cdef double impurity = node.summary.impurity, spread = 0, deviance = 0, value
        cdef double mean = max(Moments.gather(self, node, output, &spread), 0)
        for place in range(node.size):
            value = self.targets[node.rows.ids[place] * n_outputs + output]
            values[place * n_outputs] = value if spread else 0
            if spread:
                value = half_deviance(value, mean)
                deviance += node.rows.weights[place] * value if node.rows.weights else value
        node.summary.impurity = impurity + max(deviance, 0) / (node.summary.weight * n_outputs)
        if spread:
            reach[0] = max(reach[0], mean + spread)
        return mean

    cdef void convert(self, Node* node) noexcept nogil:
        cdef Summary* summary = &node.summary
        cdef Py_ssize_t place, output
        cdef int64_t* amount = node.rows.amounts
        cdef double value
        memset(summary.totals, 0, self.n_outputs * sizeof(int64_t))
        for place in range(node.size):
            for output in range(self.n_outputs):
                memcpy(&value, amount, 8)
                value *= (summary.units[place] if summary.units else 1) / summary.unit_amount
                amount[0] = <int64_t>value + (value > 0)
                summary.totals[output] += amount[0]
                amount += 1
        self.calibrate(summary)

    cdef void calibrate(self, Summary* summary) noexcept nogil:
        cdef Py_ssize_t output
        cdef double everything = 0
        for output in range(self.n_outputs):
            everything += summary.totals[output]
        summary.unit_cost = summary.unit_amount
        summary.cost = summary.impurity / summary.unit_cost * summary.total_units * self.n_outputs
        summary.tolerance = ROUNDING * (summary.cost + sqrt(summary.cost * everything))

    cdef inline double divergence(self, Py_ssize_t output, int64_t units, int64_t amount) noexcept nogil:
        """One side's part of the gain."""
        return half_deviance(amount, <double>units * self.total[output] / self.total_units)

    cdef inline double gain_at(self, Py_ssize_t output, int64_t units, int64_t amount) noexcept nogil:
        cdef double far = self.divergence(output, self.total_units - units, self.total[output] - amount)
        return self.divergence(output, units, amount) + far

    cdef double side_cost(self, bint far) noexcept nogil:
        cdef int64_t amount, units = self.total_units - self.near_units if far else self.near_units
        cdef Py_ssize_t output
        cdef double cost = 0
        for output in range(self.n_outputs):
            amount = self.total[output] - self.near[output] if far else self.near[output]
            if amount == 0 and self.total[output]:
                return INFINITY
            cost -= self.divergence(output, units, amount)
        return cost

    cdef double side_mean(self, bint far) noexcept nogil:
        cdef double amount = self.total[0] - self.near[0] if far else self.near[0]
        amount /= self.total_units - self.near_units if far else self.near_units
        return amount * self.node.summary.unit_amount

    cdef bint leap(self, const Item* items, Py_ssize_t count) noexcept nogil:
        """Gain is greatest if all the block's y moves before any of its weight, or the reverse."""
        cdef int64_t* block = <int64_t*>self.scratch.start
        cdef int64_t end = self.near_units + weight_of(items, count, self.node.summary.units)
        cdef Py_ssize_t output
        cdef double ceiling = 0
        for output in range(self.n_outputs):
            block[output] = sum_at(items, count, self.node.rows.amounts + output, self.n_outputs)
            ceiling += max(
                self.gain_at(output, self.near_units, self.near[output] + block[output]),
                self.gain_at(output, end, self.near[output]),
            )
        if not ceiling < self.bar:
            return False
        for output in range(self.n_outputs):
            self.near[output] += block[output]
        self.near_units = end
        return True

    cdef bint may_win(self) noexcept nogil:
        """Half the deviance is never more than χ², which takes no logarithm."""
        cdef double share = <double>self.near_units / self.total_units, excess, ceiling = 0
        cdef double far_share = <double>(self.total_units - self.near_units) / self.total_units
        cdef Py_ssize_t output
        for output in range(self.n_outputs):
            excess = self.near[output] * far_share - (self.total[output] - self.near[output]) * share
            ceiling += excess * excess / max(self.total[output], 1)
        return ceiling > (self.bar - self.margin) * share * far_share

    cdef void inspect(self, int32_t moved, int32_t stop) noexcept nogil:
        Criterion.inspect(self, moved, stop)
