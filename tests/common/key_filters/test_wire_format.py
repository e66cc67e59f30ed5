"""Ordinals and the bloom's hash, against their documentation in plain Python: nodes must agree."""

import math
import struct
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from kalends_common.catalog.types import Kind
from kalends_common.plan.key_filters import bloom
from kalends_common.plan.key_filters.ordinals import ordinals_of
from tests.common.key_filters.keys import TYPES, array, draw, rank

STEP = 0x9E3779B97F4A7C15


def plain_ordinal(value, type_):
    if value is None:
        return None
    match type_.kind:
        case Kind.UBIGINT:
            return value - 2**63
        case Kind.DOUBLE:
            (bits,) = struct.unpack("<q", struct.pack("<d", abs(value)))
            return 2**63 - 1 if math.isnan(value) else -bits if value < 0 else bits
        case Kind.DECIMAL:
            digits = int(f"{value:.{type_.scale}f}".replace(".", ""))
            return digits if type_.digits <= 18 else (digits + 2**127).to_bytes(16, "big")
        case Kind.STRING:
            return value.encode()
    return int(value)


def mix(x):
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def plain_hash(ordinal):
    if isinstance(ordinal, int):
        return mix(ordinal + STEP)
    words = [int.from_bytes(ordinal[at : at + 8], "little") for at in range(0, len(ordinal), 8)]
    return mix(len(ordinal) + sum(mix(word + (i + 1) * STEP) for i, word in enumerate(words)))


@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_ordinals_are_as_documented_and_sort_as_sql_does(type_):
    values = draw(Random(1), type_, 400)
    ordinals = ordinals_of(array(values, type_), type_).to_pylist()
    assert ordinals == [plain_ordinal(value, type_) for value in values]
    pairs = sorted((o, rank(v)) for o, v in zip(ordinals, values, strict=True) if v is not None)
    assert [each for _, each in pairs] == sorted(each for _, each in pairs)
    assert len(set(pairs)) == len(dict(pairs)) == len({each for _, each in pairs})


@pytest.mark.parametrize("type_", TYPES[1:], ids=str)
def test_a_bloom_is_as_documented(type_):
    ordinals = ordinals_of(array(draw(Random(2), type_, 300, nulls=0), type_), type_)
    words, expected = bloom.empty(8 * 112), [0] * 112
    bloom.add(words, ordinals)
    for hashed in map(plain_hash, ordinals.to_pylist()):
        for group in range(5):
            expected[(hashed >> 32) * 112 >> 32] |= 1 << (hashed >> 6 * group & 63)
    assert words.tolist() == expected


def test_empty_strings_alone_have_a_hash():
    assert bloom.hashes(pa.array([b"", b""])).tolist() == [plain_hash(b"")] * 2


def test_hashing_leaves_its_input_alone():
    numbers = np.arange(5)
    bloom.hashes(pa.array(numbers))
    assert numbers.tolist() == [0, 1, 2, 3, 4]
