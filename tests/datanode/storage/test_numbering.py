import zlib
from random import Random

import pytest

from kalends_datanode.storage.index.numbering import KeyNumbering


@pytest.mark.parametrize("hashes", [1, 50, 2**32])
def test_keys_are_numbered_as_a_dict_would_however_their_hashes_collide(hashes):
    random, plain = Random(hashes), {}
    numbering = KeyNumbering(lambda key: zlib.crc32(key) % hashes, min_recent=7)
    for _ in range(200):
        keys = [b"k" * random.randrange(2) + b"%d" % random.randrange(400) for _ in range(12)]
        assert numbering.find(keys).tolist() == [plain.get(key, -1) for key in keys]
        new = [key for key in dict.fromkeys(keys) if key not in plain]
        numbering.add(new)
        plain |= {key: len(plain) + position for position, key in enumerate(new)}
