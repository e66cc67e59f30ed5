"""Numbers the keys of series, and hashes them to regions, with no Python object for each.

Keys come as an Arrow binary array has them: key `i` is `data[offsets[i] : offsets[i + 1]]`.
"""

import os

import cython
import numpy as np
from cython.cimports.buffers import Bytes, Int32s, MutableInt32s, MutableInt64s
from cython.cimports.libc.stdint import INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from cython.cimports.libc.stdlib import calloc, free, realloc
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.wide import uint128_t

# Whoever knew these could send keys that all collide, and so make numbering them quadratic.
_SECRET_A = cython.declare(uint64_t, int.from_bytes(os.urandom(8)))
_SECRET_B = cython.declare(uint64_t, int.from_bytes(os.urandom(8)))


@cython.cclass
class KeyNumbering:
    """A map from byte strings to the numbers 0, 1, 2 and so on, in order of arrival.

    It takes 19 to 30 bytes for a key, besides the key's own. One thread may use it at a time.

    The keys lie end to end in `_bytes`, with key `n` from `_ends[n]` to `_ends[n + 1]`. `_slots` is
    a hash table with linear probing. A slot is 0 if it is free. Otherwise its high half is a key's
    hash, and its low half is that key's number plus one.
    """

    def __init__(self, expected: int64_t = 0) -> None:
        """Makes room for `expected` keys. It grows if more come."""
        self._slots, self._ends, self._bytes = cython.NULL, cython.NULL, cython.NULL
        self._count = self._slot_count = self._byte_capacity = 0
        slot_count: int64_t = 16
        while _capacity(slot_count) < expected:
            slot_count *= 2
        _resize(self, slot_count)
        _reserve_bytes(self, 256)
        self._ends[0] = 0

    def __dealloc__(self) -> None:
        free(self._slots)
        free(self._ends)
        free(self._bytes)

    def __len__(self) -> int:
        return self._count

    def find(self, offsets: Int32s, data: Bytes) -> np.ndarray:
        """Returns each key's number as an int32, or -1 for a key that was never numbered."""
        result = np.empty(len(offsets) - 1, np.int32)
        numbers: MutableInt32s = result
        i: int64_t
        with cython.nogil:
            for i in range(len(numbers)):
                key: cython.p_const_uchar = _key_at(offsets, data, i)
                size: int64_t = offsets[i + 1] - offsets[i]
                slot: int64_t = _probe(self, key, size, _hash(key, size))
                numbers[i] = _number_in(self._slots[slot])
        return result

    def number(self, offsets: Int32s, data: Bytes) -> np.ndarray:
        """Returns each key's number as an int32, and gives the next ones to those that are new."""
        result = np.empty(len(offsets) - 1, np.int32)
        numbers: MutableInt32s = result
        i: int64_t
        with cython.nogil:
            for i in range(len(numbers)):
                key: cython.p_const_uchar = _key_at(offsets, data, i)
                numbers[i] = self.number_one(key, offsets[i + 1] - offsets[i])
        return result

    def number_one(self, key: cython.p_const_uchar, size: int64_t) -> int64_t:
        """Does what `number` does for one key. Only kernels can call it."""
        hashed: uint64_t = _hash(key, size)
        slot: int64_t = _probe(self, key, size, hashed)
        if self._slots[slot]:
            return _number_in(self._slots[slot])
        if self._count == _capacity(self._slot_count):
            _resize(self, 2 * self._slot_count)
            slot = _probe(self, key, size, hashed)
        start: int64_t = self._ends[self._count]
        if start + size > self._byte_capacity:
            _reserve_bytes(self, 2 * (start + size))
        memcpy(self._bytes + start, key, size)
        self._count += 1
        self._ends[self._count] = start + size
        self._slots[slot] = hashed << 32 | self._count
        return self._count - 1


@cython.cfunc
@cython.nogil
@cython.inline
def _probe(
    table: KeyNumbering, key: cython.p_const_uchar, size: int64_t, hashed: uint64_t
) -> int64_t:
    """Returns the slot that holds a key, or else the free one in which it belongs."""
    slot: int64_t = hashed & (table._slot_count - 1)
    while table._slots[slot]:
        if table._slots[slot] >> 32 == hashed:
            number: int64_t = _number_in(table._slots[slot])
            start: int64_t = table._ends[number]
            if table._ends[number + 1] - start == size and not memcmp(
                table._bytes + start, key, size
            ):
                break
        slot = (slot + 1) & (table._slot_count - 1)
    return slot


@cython.cfunc
@cython.nogil
def _resize(table: KeyNumbering, slot_count: int64_t) -> cython.bint:
    """Moves the keys to a table of `slot_count` slots, which is a power of two."""
    if _capacity(slot_count) >= INT32_MAX:
        raise MemoryError("Too many keys to number.")
    ends: cython.p_void = realloc(table._ends, (_capacity(slot_count) + 1) * 8)
    if not ends:
        raise MemoryError("No memory is left to number keys.")
    table._ends = cython.cast(cython.pointer[int64_t], ends)
    slots = cython.cast(cython.pointer[uint64_t], calloc(slot_count, 8))
    if not slots:
        raise MemoryError("No memory is left to number keys.")
    old: int64_t
    for old in range(table._slot_count):
        if table._slots[old]:
            slot: int64_t = (table._slots[old] >> 32) & (slot_count - 1)
            while slots[slot]:
                slot = (slot + 1) & (slot_count - 1)
            slots[slot] = table._slots[old]
    free(table._slots)
    table._slots, table._slot_count = slots, slot_count
    return True


@cython.cfunc
@cython.nogil
def _reserve_bytes(table: KeyNumbering, capacity: int64_t) -> cython.bint:
    moved: cython.p_void = realloc(table._bytes, capacity)
    if not moved:
        raise MemoryError("No memory is left to number keys.")
    table._bytes, table._byte_capacity = cython.cast(cython.p_uchar, moved), capacity
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _capacity(slot_count: int64_t) -> int64_t:
    """Returns how many keys a table may hold before its runs of full slots get long."""
    return slot_count // 4 * 3


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _number_in(slot: uint64_t) -> int32_t:
    """Returns the number of the key in a slot, or -1 if the slot is free."""
    return cython.cast(int32_t, slot) - 1


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _hash(key: cython.p_const_uchar, size: int64_t) -> uint64_t:
    """Returns 32 bits that depend on every byte of a key. They differ from process to process."""
    state: uint64_t = _SECRET_A + size
    at: int64_t
    if size < 8:
        short: uint64_t = 0
        for at in range(size):
            short = short << 8 | key[at]
        state = _fold(short ^ _SECRET_B, state)
    else:
        for at in range(0, size - 16, 16):
            state = _fold(_word(key + at) ^ _SECRET_B, _word(key + at + 8) ^ state)
        # The last two words overlap the bytes before them, or each other.
        state = _fold(_word(key + max(size - 16, 0)) ^ _SECRET_B, _word(key + size - 8) ^ state)
    return _fold(state, 0x9E3779B97F4A7C15) >> 32


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _fold(left: uint64_t, right: uint64_t) -> uint64_t:
    """Multiplies two words, and returns the product's two halves folded into one."""
    product: uint128_t = cython.cast(uint128_t, left) * right
    return cython.cast(uint64_t, product >> 64) ^ cython.cast(uint64_t, product)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _word(at: cython.p_const_uchar) -> uint64_t:
    word: uint64_t = 0
    memcpy(cython.address(word), at, 8)
    return word


@cython.cfunc
@cython.nogil
@cython.inline
def _key_at(offsets: Int32s, data: Bytes, i: int64_t) -> cython.p_const_uchar:
    """Returns the address of a key, having checked that all of it is within the data."""
    if not 0 <= offsets[i] <= offsets[i + 1] <= len(data):
        raise IndexError("A key lies outside its array's data.")
    if offsets[i] == offsets[i + 1]:
        return cython.cast(cython.p_const_uchar, b"")
    return cython.address(data[offsets[i]])


# BLAKE2b, as RFC 7693 defines it. `hashlib` has it too, but only for one Python object at a time.

_INITIAL = cython.declare(
    uint64_t[8],  # type: ignore[misc, valid-type]
    [
        0x6A09E667F3BCC908,
        0xBB67AE8584CAA73B,
        0x3C6EF372FE94F82B,
        0xA54FF53A5F1D36F1,
        0x510E527FADE682D1,
        0x9B05688C2B3E6C1F,
        0x1F83D9ABFB41BD6B,
        0x5BE0CD19137E2179,
    ],
)
_SCHEDULE = cython.declare(uint8_t[160])  # type: ignore[misc, valid-type]
"""For each of ten rounds, the order in which it takes the 16 words of a block."""
_SCHEDULE = [
    int(digit, 16)
    for digit in "0123456789abcdef" "ea489fd61c02b753" "b8c052fdae367194" "7931dcbe265a40f8"
    "905724afe1bc683d" "2c6a0b834d75fe19" "c51fed4a0763928b" "db7ec13950f4862a"
    "6fe9b308c2d714a5" "a2847615fb9e3cd0"
]  # fmt: skip


def blake2b_remainders(offsets: Int32s, data: Bytes, divisor: uint64_t) -> np.ndarray:
    """Returns each key's 8-byte BLAKE2b digest, read little-endian, modulo `divisor`, as int32."""
    if not 0 < divisor <= INT32_MAX:
        raise ValueError(f"The divisor {divisor} is out of range.")
    result = np.empty(len(offsets) - 1, np.int32)
    remainders: MutableInt32s = result
    i: int64_t
    with cython.nogil:
        for i in range(len(remainders)):
            key: cython.p_const_uchar = _key_at(offsets, data, i)
            remainders[i] = _blake2b(key, offsets[i + 1] - offsets[i]) % divisor
    return result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _blake2b(key: cython.p_const_uchar, size: int64_t) -> uint64_t:
    state = cython.declare(uint64_t[8])  # type: ignore[misc, valid-type]
    block = cython.declare(uint64_t[16])  # type: ignore[misc, valid-type]
    memcpy(state, _INITIAL, 64)
    state[0] ^= 0x01010008  # The parameters: one level, no secret key, and a digest of 8 bytes.
    done: int64_t = 0
    while size - done > 128:
        memcpy(block, key + done, 128)
        done += 128
        _compress(state, block, done, False)
    memset(block, 0, 128)
    memcpy(block, key + done, size - done)
    _compress(state, block, size, True)
    return cython.cast(uint64_t, state[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compress(
    state: cython.pointer[uint64_t],
    block: cython.pointer[uint64_t],
    done: uint64_t,
    is_last: cython.bint,
) -> cython.void:
    """Mixes a block into the state. `done` counts the bytes so far, with this block's."""
    v = cython.declare(uint64_t[16])  # type: ignore[misc, valid-type]
    memcpy(v, state, 64)
    memcpy(v + 8, _INITIAL, 64)
    v[12] ^= done
    if is_last:
        v[14] = ~v[14]
    i: cython.int
    for i in range(12):
        order: cython.p_uchar = _SCHEDULE + i % 10 * 16
        _mix(v, 0, 4, 8, 12, block[order[0]], block[order[1]])
        _mix(v, 1, 5, 9, 13, block[order[2]], block[order[3]])
        _mix(v, 2, 6, 10, 14, block[order[4]], block[order[5]])
        _mix(v, 3, 7, 11, 15, block[order[6]], block[order[7]])
        _mix(v, 0, 5, 10, 15, block[order[8]], block[order[9]])
        _mix(v, 1, 6, 11, 12, block[order[10]], block[order[11]])
        _mix(v, 2, 7, 8, 13, block[order[12]], block[order[13]])
        _mix(v, 3, 4, 9, 14, block[order[14]], block[order[15]])
    for i in range(8):
        state[i] ^= v[i] ^ v[i + 8]


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _mix(
    v: cython.pointer[uint64_t],
    a: cython.int,
    b: cython.int,
    c: cython.int,
    d: cython.int,
    x: uint64_t,
    y: uint64_t,
) -> cython.void:
    v[a] += x + v[b]
    v[d] = _rotated(v[d] ^ v[a], 32)
    v[c] += v[d]
    v[b] = _rotated(v[b] ^ v[c], 24)
    v[a] += y + v[b]
    v[d] = _rotated(v[d] ^ v[a], 16)
    v[c] += v[d]
    v[b] = _rotated(v[b] ^ v[c], 63)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _rotated(word: uint64_t, bits: cython.int) -> uint64_t:
    return word >> bits | word << (64 - bits)


def partition(groups: Int32s, group_count: int64_t) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorts items by the number of their group, and keeps their order within each.

    Returns the items' positions in that order, where each group starts among those and the last
    ends, and each item's rank within its group, as int32.
    """
    results = (
        np.empty(len(groups), np.int64),
        np.zeros(group_count + 1, np.int64),
        np.empty(len(groups), np.int32),
    )
    order: MutableInt64s = results[0]
    bounds: MutableInt64s = results[1]
    ranks: MutableInt32s = results[2]
    i: int64_t
    with cython.nogil:
        for i in range(len(groups)):
            ranks[i] = bounds[groups[i] + 1]
            bounds[groups[i] + 1] += 1
        for i in range(group_count):
            bounds[i + 1] += bounds[i]
        for i in range(len(groups)):
            order[bounds[groups[i]] + ranks[i]] = i
    return results
