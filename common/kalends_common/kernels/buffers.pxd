# The contiguous buffers that kernels take. Those called `Mutable` can be written to.
# mypy cannot read this file, so common/typings/cython/cimports/buffers.pyi repeats the names.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

ctypedef const uint8_t[::1] Bytes
ctypedef const int32_t[::1] Int32s
ctypedef const int64_t[::1] Int64s
ctypedef const uint32_t[::1] UInt32s
ctypedef const uint64_t[::1] UInt64s
ctypedef const double[::1] Doubles

ctypedef uint8_t[::1] MutableBytes
ctypedef int32_t[::1] MutableInt32s
ctypedef int64_t[::1] MutableInt64s
ctypedef uint32_t[::1] MutableUInt32s
ctypedef uint64_t[::1] MutableUInt64s
ctypedef double[::1] MutableDoubles
