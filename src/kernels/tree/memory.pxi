# Pointers into NumPy arrays, and memory that can be had without the GIL.

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, NAN, ceil, fabs, frexp, ldexp, log, log2, pow, rint, sqrt
from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, qsort, realloc
from libc.string cimport memcpy, memmove, memset

import numpy as np

cdef extern from * nogil:
    """
    #ifdef _MSC_VER
    #define __builtin_prefetch __noop
    #endif
    """
    void prefetch "__builtin_prefetch" (const void*)

cdef enum:
    LEAST_GROWTH = 64  # bytes, of a buffer

ctypedef fused real:
    float
    double

ctypedef fused bin_code:
    uint8_t
    uint16_t


cdef struct Matrix:
    const char* cells
    Py_ssize_t n_rows, n_columns, row_stride, column_stride, cell_size


cdef void* address(object array, Py_ssize_t item_size) except? NULL:
    """The first item of a C-ordered array that the caller keeps alive, or NULL for None."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf
    cdef Py_ssize_t found = view.itemsize
    PyBuffer_Release(&view)
    if found != item_size:
        raise TypeError(f"A tree kernel needs items of {item_size} bytes, but got {array.dtype}.")
    return start


cdef inline Matrix as_matrix(object array) except *:
    """A 2-D array, of any strides, that the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef Matrix matrix = Matrix(
        <const char*>view.buf, view.shape[0], view.shape[1], view.strides[0], view.strides[1], view.itemsize
    )
    PyBuffer_Release(&view)
    return matrix


cdef void* reallocate(void* memory, size_t size) except NULL nogil:
    memory = realloc(memory, size + 1)  # never zero bytes, for which NULL is no failure
    if memory == NULL:
        with gil:
            raise MemoryError(f"No room for {size} more bytes of a tree.")
    return memory


cdef inline void* allocate(size_t size) except NULL nogil:
    return reallocate(NULL, size)


@cython.final
cdef class Buffer:
    """Bytes that grow on demand, as scratch space or as a list of records. Growing moves them."""

    cdef char* start
    cdef size_t used, capacity

    def __dealloc__(self):
        free(self.start)

    cdef inline void* reserve(self, size_t size) except NULL nogil:
        if size >= self.capacity:
            size = max(size + LEAST_GROWTH, 2 * self.capacity)
            self.start, self.capacity = <char*>reallocate(self.start, size), size
        return self.start

    cdef inline void* append(self, size_t size) except NULL nogil:
        self.reserve(self.used + size)
        self.used += size
        return self.start + self.used - size

    cdef void discard(self) noexcept nogil:
        free(self.start)
        self.start, self.used, self.capacity = NULL, 0, 0
