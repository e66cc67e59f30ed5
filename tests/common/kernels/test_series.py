from hashlib import blake2b
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from kalends_common.columnar.arrays import binary_buffers
from kalends_common.kernels.series import KeyNumbering, blake2b_remainders, partition


def buffers(keys):
    return binary_buffers(pa.array([b"sliced off", *keys], pa.binary())[1:])


def test_keys_are_numbered_as_a_dict_would():
    random, numbering, plain = Random(1), KeyNumbering(), {}
    for _ in range(300):
        keys = [
            b"\0" * random.randrange(40) + random.choice([b"", b"%d" % random.randrange(50)])
            for _ in range(random.randrange(12))
        ]
        assert numbering.find(*buffers(keys)).tolist() == [plain.get(key, -1) for key in keys]
        expected = [plain.setdefault(key, len(plain)) for key in keys]
        assert numbering.number(*buffers(keys)).tolist() == expected
        assert len(numbering) == len(plain)


def test_keys_with_one_hash_keep_their_own_numbers():
    # Among so many, about a hundred pairs share all 32 bits of their hash.
    numbers = np.arange(1_000_000)
    keys, numbering = binary_buffers(pa.array(numbers).cast(pa.string())), KeyNumbering()
    assert np.array_equal(numbering.number(*keys), numbers)
    assert np.array_equal(numbering.find(*keys), numbers)


@pytest.mark.parametrize("divisor", [1, 2, 251, 2**31 - 1])
def test_keys_of_every_length_hash_as_in_hashlib(divisor):
    random = Random(divisor)
    keys = [random.randbytes(size) for size in range(400)]
    digests = (int.from_bytes(blake2b(key, digest_size=8).digest(), "little") for key in keys)
    assert blake2b_remainders(*buffers(keys), divisor).tolist() == [d % divisor for d in digests]


@pytest.mark.parametrize("offsets", [[0, 4], [-1, 2], [2, 1]])
def test_a_key_outside_its_data_is_refused(offsets):
    with pytest.raises(IndexError):
        KeyNumbering().number(np.array(offsets, np.int32), b"abc")


def test_a_partition_is_a_stable_sort():
    random = Random(2)
    for size in range(40):
        groups = [random.randrange(5) for _ in range(size)]
        order, bounds, ranks = partition(np.array(groups, np.int32), 5)
        assert order.tolist() == sorted(range(size), key=groups.__getitem__)
        assert bounds.tolist() == [sum(group < n for group in groups) for n in range(6)]
        assert ranks.tolist() == [groups[:n].count(groups[n]) for n in range(size)]
