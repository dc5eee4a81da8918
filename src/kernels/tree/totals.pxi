# What a chunk reports about its rows of a node, in forms that merge over chunks.
#
# A census is a row of float64: a `Census`, then the weight of each slot or a `Spread` for each output.
#
# A histogram is int64, so that it adds and subtracts exactly. It has a cell for each column, code and slot,
# of up to three words: the amount, if y is a number; the units, if there are weights; and the rows.
# Chunks count in int32 where the rows are the only word.
# Its scale is a row of float64: a `Scale`, then for each output the y from which amounts are measured.

cdef struct Census:
    double n_rows, weight


cdef struct Spread:
    double mean, low, high
    double cost  # weight times impurity


cdef struct Scale:
    double unit_weight, unit_amount  # as in `Summary`
