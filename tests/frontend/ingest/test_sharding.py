import random
from collections import Counter
from decimal import Decimal
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from kalends_common.catalog import types
from kalends_common.catalog.catalog import Region
from kalends_common.catalog.schema import Column, Table
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster import sharding

REGIONS = [Region(number, "datanode") for number in range(251)]
TAGS = {
    "site": types.STRING,
    "meter": types.BIGINT,
    "live": types.BOOLEAN,
    "rate": types.decimal(12, 9),
}


def split(regions, shard_key=(), **tags):
    """Each region's rows, by their position in the input."""
    columns = [Column(name, kind, is_tag=True) for name, kind in TAGS.items()]
    table = Table("d", "m", (Column("time", types.TIMESTAMP), *columns), 1, shard_key)
    arrays = {name: pa.array(values, TAGS[name].arrow) for name, values in tags.items()}
    count = max(map(len, tags.values()), default=1)
    rows = Rows.from_columns(table, arrays | {"time": pa.array(range(count))})
    return {region.id: part.time.tolist() for region, part in sharding.split(table, regions, rows)}


def documented(shard_key, regions=251):
    return int.from_bytes(blake2b(shard_key, digest_size=8).digest(), "little") % regions


def test_a_series_goes_where_the_documented_hash_sends_it():
    found = split(REGIONS, site=["Zürich"], meter=[-7], live=[True], rate=[Decimal("0.000000012")])
    assert list(found) == [documented("live\0true\0meter\0-7\0rate\00012\0site\0Zürich\0".encode())]
    assert list(split(REGIONS)) == [documented(b"")]


def test_a_null_tag_is_as_good_as_none():
    found = split(REGIONS, site=["a", None, "a"], meter=[None, None, 1])
    keys = [b"site\0a\0", b"", b"meter\0001\0site\0a\0"]
    assert found == {documented(key): [row] for row, key in enumerate(keys)}


def test_only_the_shard_key_places_a_series():
    found = split(REGIONS, ("site",), site=["a"] * 3, meter=[1, 2, 3])
    assert found == {documented(b"site\0a\0"): [0, 1, 2]}


def test_series_spread_evenly_and_rows_keep_their_order():
    found = split(REGIONS[:4], site=[f"host_{n % 400}" for n in range(2_000)])
    assert all(rows == sorted(rows) and 400 < len(rows) < 600 for rows in found.values())
    assert Counter(row for rows in found.values() for row in rows) == Counter(range(2_000))


def test_rows_are_split_as_each_row_alone_would_be():
    rng = random.Random(1)
    tags = (Column("site", types.STRING, is_tag=True), Column("rack", types.STRING, is_tag=True))
    columns = (Column("time", types.TIMESTAMP), *tags, Column("v", types.BIGINT))
    for _ in range(200):
        table = Table("d", "m", columns, 1, rng.choice([(), ("site",)]))
        regions, sites = REGIONS[: rng.choice([2, 3])], rng.choice(["abcd", "dcba", "abce"])
        series = np.array(rng.choices(range(4), k=12), np.int32)
        given = {"site": pa.array(list(sites)), "rack": pa.array(["r"] * 4)}
        rows = Rows(given, series, np.arange(12), {"v": pa.array(range(12))})
        expected = {}
        for row, position in enumerate(series):
            key = "rack\0r\0" * (not table.shard_key) + f"site\0{sites[position]}\0"
            home = documented(key.encode(), len(regions))
            expected.setdefault(home, []).append((row, sites[position], "r", row))
        found = {
            region.id: [tuple(r.values()) for r in pa.table(part.to_columns(table)).to_pylist()]
            for region, part in sharding.split(table, regions, rows)
        }
        assert found == expected
