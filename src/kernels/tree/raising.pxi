# C4.5's error-based pruning. Raising a subtree changes which rows reach its nodes, so rows are sent down
# afresh each time a subtree is judged.

from cpython.exc cimport PyErr_CheckSignals

cdef double PREFERENCE = 0.1  # a simpler tree is taken unless it is expected to make this many more errors
cdef double NEGLIGIBLE = 1e-6

cdef enum:
    ROWS_BETWEEN_SIGNALS = 1 << 22


cdef struct Case:
    double weight
    int32_t row, label


CASE = np.dtype([("weight", "f8"), ("row", "i4"), ("label", "i4")])


# The cases that take one branch of a test.
cdef struct Bag:
    Case* cases
    Py_ssize_t count
    double weight
    int32_t child  # NOWHERE if growth saw no such case here, which makes it a leaf


# A test's cases, in bags, those that lack the value last. It lives on the heap, with its bags behind it.
cdef struct Fork:
    Fork* outer
    int32_t test, n_bags, next_bag
    Bag whole, missing
    Case* joined  # a bag and its share of the missing
    double errors  # of the branches done so far
    Bag* bags
    int64_t name  # these two are for writing the tree down
    int32_t depth


cdef inline double total_weight(Bag bag) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(bag.count):
        total += bag.cases[i].weight
    return total


@cython.final
cdef class ErrorPruner:
    """Prunes a tree of C4.5 on its training cases. `is_leaf` marks the nodes that are collapsed already."""

    cdef object arrays
    cdef Walker walker
    cdef Cells cells
    cdef Bag training
    cdef uint8_t* is_leaf
    cdef int32_t* stand_in  # the node whose test and children now hold each node's position
    cdef int32_t* bag_of  # for each category: its bag, or -1
    cdef double* class_weights  # zero between uses
    cdef int32_t* classes_seen
    cdef Buffer spare, keys, groups
    cdef Fork* innermost
    cdef double confidence, deviate
    cdef bint raises
    cdef Py_ssize_t n_levels, unchecked

    def __init__(self, Walker walker, rows, cases, is_leaf, n_classes, n_levels):
        stand_in, bag_of = np.arange(len(is_leaf), dtype=np.int32), np.full(n_levels + 3, -1, np.int32)
        class_weights, classes_seen = np.zeros(n_classes), np.empty(n_classes + 1, np.int32)
        self.arrays = rows, cases, is_leaf, stand_in, bag_of, class_weights, classes_seen
        self.walker, self.cells, self.n_levels = walker, as_cells(rows), n_levels
        self.training = Bag(<Case*>address(cases, sizeof(Case)), len(cases), 0, 0)
        self.is_leaf, self.stand_in = <uint8_t*>address(is_leaf, 1), <int32_t*>address(stand_in, 4)
        self.bag_of, self.classes_seen = <int32_t*>address(bag_of, 4), <int32_t*>address(classes_seen, 4)
        self.class_weights = <double*>address(class_weights, 8)
        self.spare, self.keys, self.groups = Buffer(), Buffer(), Buffer()

    def __dealloc__(self):
        while self.innermost:
            self.close()

    def prune(self, double confidence, double deviate, bint raises):
        """`deviate` is the normal deviate that is exceeded with probability `confidence`."""
        self.confidence, self.deviate, self.raises = confidence, deviate, raises
        with nogil:
            self.judge(self.training, True)

    def take_records(self):
        """The tree as it now stands. A test's `row_below` is the node of the grown tree that it came from."""
        cdef Records records = Records(0)
        cdef Fork* fork
        cdef Bag bag
        with nogil:
            self.write(self.training, records, -1, 0, 0)
            while self.innermost:
                fork = self.innermost
                if fork.next_bag == fork.n_bags:
                    self.close()
                else:
                    self.next_branch(&bag)
                    self.write(bag, records, fork.name, fork.next_bag - 1, fork.depth + 1)
        return join_records([records])

    cdef int write(
        self, Bag bag, Records records, int64_t parent, int32_t branch, int32_t depth
    ) except -1 nogil:
        cdef int32_t i, n_classes = self.weigh_classes(bag)
        cdef double weight = 0, entropy = 0, share
        cdef Group* order = <Group*>self.groups.reserve(n_classes * sizeof(Group))
        for i in range(n_classes):
            order[i] = Group(0, self.classes_seen[i], 0)
            weight += self.class_weights[self.classes_seen[i]]
        sort_groups(order, n_classes)
        for i in range(n_classes):
            share, self.class_weights[order[i].start] = self.class_weights[order[i].start] / weight, 0
            records.add_value(order[i].start, share)
            entropy -= share * log2(share)
        cdef NodeRecord record = NodeRecord(parent, weight, entropy, branch, bag.count, n_classes, depth)
        cdef int64_t name = records.add_node(record)
        if self.ends_here(bag):
            return 0
        cdef Fork* fork = self.open(bag)
        cdef Step step = self.walker.steps[fork.test]
        cdef int32_t n_routes = 0 if step.threshold == step.threshold else fork.n_bags
        fork.name, fork.depth = name, depth
        records.add_test(TestRecord(name, step.column, fork.test, NO_ROW, -1, n_routes, fork.n_bags))
        for i in range(n_routes):
            records.add_route(fork.bags[i].cases[0].row, i)

    cdef double judge(self, Bag bag, bint prunes) except -1 nogil:
        """The errors expected of the subtree that the bag goes to, after pruning it if asked."""
        cdef Fork* outside = self.innermost
        cdef double errors
        while True:
            if not self.ends_here(bag):
                self.open(bag)
            else:
                errors = self.leaf_errors(bag)
                while self.innermost != outside:
                    self.innermost.errors += errors
                    if self.innermost.next_bag < self.innermost.n_bags:
                        break
                    errors = self.settle() if prunes else self.innermost.errors
                    bag = self.innermost.whole
                    self.close()
                    if errors < 0:  # a branch was raised, and is pruned again with all the cases
                        self.open(bag)
                        break
                if self.innermost == outside:
                    return errors
            self.next_branch(&bag)

    cdef double settle(self) except? -2 nogil:
        """Keep the innermost test or make it a leaf, and return its errors; or raise a branch: -1."""
        cdef Fork* fork = self.innermost
        cdef Bag raised = fork.whole
        cdef double as_leaf = self.leaf_errors(fork.whole), as_branch = INFINITY, heaviest = 0
        cdef int32_t i
        for i in range(fork.n_bags):
            if fork.bags[i].weight > heaviest - NEGLIGIBLE:
                heaviest, raised.child = fork.bags[i].weight, fork.bags[i].child
        if self.raises and not self.ends_here(raised):
            as_branch = self.judge(raised, False)
        if as_leaf < min(fork.errors, as_branch) + PREFERENCE + NEGLIGIBLE:
            self.is_leaf[fork.whole.child] = True
            return as_leaf
        if as_branch < fork.errors + PREFERENCE + NEGLIGIBLE:
            self.stand_in[fork.whole.child] = self.stand_in[raised.child]
            return -1
        return fork.errors

    cdef inline bint ends_here(self, Bag bag) noexcept nogil:
        return bag.child == NOWHERE or self.is_leaf[bag.child]

    cdef int32_t weigh_classes(self, Bag bag) noexcept nogil:
        """Fill `class_weights`, and return how many classes are listed in `classes_seen`."""
        cdef int32_t n_classes = 0
        cdef Py_ssize_t i
        for i in range(bag.count):
            if self.class_weights[bag.cases[i].label] == 0 and bag.cases[i].weight > 0:
                self.classes_seen[n_classes] = bag.cases[i].label
                n_classes += 1
            self.class_weights[bag.cases[i].label] += bag.cases[i].weight
        return n_classes

    cdef double leaf_errors(self, Bag bag) noexcept nogil:
        cdef double weight = 0, right = 0
        cdef int32_t i
        for i in range(self.weigh_classes(bag)):
            weight += self.class_weights[self.classes_seen[i]]
            right = max(right, self.class_weights[self.classes_seen[i]])
            self.class_weights[self.classes_seen[i]] = 0
        return self.upper_limit(weight, weight - right) if weight > NEGLIGIBLE else 0

    cdef double upper_limit(self, double weight, double errors) noexcept nogil:
        """The binomial upper confidence limit on errors: exact for none, by Wilson's formula from one on."""
        cdef double limit, rate = (errors + 0.5) / weight, square = self.deviate * self.deviate / weight
        if errors < 1:
            limit = weight * (1 - pow(self.confidence, 1 / weight))
            return limit + errors * (max(self.upper_limit(weight, 1), 1) - limit)
        if rate >= 1:
            return weight
        return weight * (rate + square / 2 + sqrt(square * (rate - rate * rate + square / 4))) / (1 + square)

    cdef Fork* open(self, Bag whole) except NULL nogil:
        """Sort the cases into bags, in place, by the test at the bag's node."""
        cdef int32_t test = self.stand_in[whole.child], n_bags = 0, key, i
        cdef Step step = self.walker.steps[test]
        cdef int32_t* keys = <int32_t*>self.keys.reserve(whole.count * sizeof(int32_t))
        cdef Case* spare = <Case*>self.spare.reserve(whole.count * sizeof(Case))
        cdef Group* groups = <Group*>self.groups.reserve((self.n_levels + 3) * sizeof(Group))
        cdef double value
        self.check_signals(whole.count)
        for i in range(whole.count):  # key 0 is for the missing
            value = read_cell(&self.cells, whole.cases[i].row, step.column)
            if value != value:
                key = 0
            elif step.threshold == step.threshold:
                key = 1 + (value > step.threshold)
            else:
                key = 1 + <int32_t>value
            keys[i], spare[i] = key, whole.cases[i]
            if self.bag_of[key] < 0:
                self.bag_of[key], groups[n_bags] = 0, Group(0, key, 0)
                n_bags += 1
            self.bag_of[key] += 1
        sort_groups(groups, n_bags)

        cdef Fork* fork = <Fork*>allocate(sizeof(Fork) + n_bags * sizeof(Bag))
        cdef Bag* bags = <Bag*>(fork + 1)
        fork[0] = Fork(self.innermost, test, n_bags, 0, whole, Bag(NULL, 0, 0, NOWHERE), NULL, 0, bags, 0, 0)
        self.innermost = fork
        cdef Case* start = whole.cases
        for i in range(n_bags):
            key = groups[i].start
            bags[i] = Bag(start, 0, 0, self.child_of(test, key))
            start += self.bag_of[key]
            self.bag_of[key] = i
        cdef Bag* bag
        for i in range(whole.count):
            bag = bags + self.bag_of[keys[i]]
            bag.cases[bag.count] = spare[i]
            bag.count += 1
        for i in range(n_bags):
            self.bag_of[groups[i].start] = -1
            bags[i].weight = total_weight(bags[i])
        if groups[0].start == 0:
            fork.missing, fork.bags, fork.n_bags = bags[0], bags + 1, n_bags - 1
        return fork

    cdef inline int32_t child_of(self, int32_t test, int32_t key) noexcept nogil:
        cdef Step step = self.walker.steps[test]
        if step.threshold == step.threshold:
            return test + 1 if key == 1 else step.right
        return self.walker.child_for(test, key - 1)

    cdef int next_branch(self, Bag* bag) except -1 nogil:
        """Set `bag` to the innermost test's next branch, with its share of the cases that lack the value."""
        cdef Fork* fork = self.innermost
        cdef double known = 0
        cdef Py_ssize_t i
        bag[0] = fork.bags[fork.next_bag]
        fork.next_bag += 1
        if fork.missing.count:
            for i in range(fork.n_bags):
                known += fork.bags[i].weight
            fork.joined = <Case*>reallocate(fork.joined, (bag.count + fork.missing.count) * sizeof(Case))
            memcpy(fork.joined, bag.cases, bag.count * sizeof(Case))
            for i in range(fork.missing.count):
                fork.joined[bag.count + i] = fork.missing.cases[i]
                fork.joined[bag.count + i].weight *= bag.weight / known
            bag.cases, bag.count = fork.joined, bag.count + fork.missing.count

    cdef void close(self) noexcept nogil:
        cdef Fork* fork = self.innermost
        self.innermost = fork.outer
        free(fork.joined)
        free(fork)

    cdef inline int check_signals(self, Py_ssize_t n_rows) except -1 nogil:
        self.unchecked += n_rows
        if self.unchecked > ROWS_BETWEEN_SIGNALS:
            self.unchecked = 0
            with gil:
                PyErr_CheckSignals()
