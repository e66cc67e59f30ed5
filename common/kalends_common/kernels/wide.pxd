# An integer that holds the product of two words. GCC and Clang have it on every 64-bit processor.

cdef extern from *:
    ctypedef unsigned long long uint128_t "unsigned __int128"
