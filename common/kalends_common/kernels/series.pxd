# What other kernels may use of series.py, without the GIL.

from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef class KeyNumbering:
    cdef uint64_t* _slots
    cdef int64_t _slot_count
    cdef int64_t* _ends
    cdef uint8_t* _bytes
    cdef int64_t _byte_capacity
    cdef int64_t _count

    cdef int64_t number_one(self, const uint8_t* key, int64_t size) except -1 nogil
