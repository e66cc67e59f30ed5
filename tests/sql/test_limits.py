"""Limits on the shape of a statement. Those on sizes are in tests/cluster/test_limits.py."""

import pytest

from kalends import errors


@pytest.mark.slow
def test_a_flat_chain_is_not_depth(database):
    database.write("m,site=s7 v=1i 7")
    count = 3_000
    total = " + ".join(["v"] * count)
    times = " OR ".join(f"time = to_timestamp(0) + {n}ns" for n in range(count))
    sites = " AND ".join(f"site != 'x{n}'" for n in range(count))
    assert database.sql(f"SELECT {total} FROM m WHERE ({times}) AND {sites}") == [[count]]


def test_aliases_cannot_double_a_statement_without_end(database):
    doubled = ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(60))
    with pytest.raises(errors.LimitError, match="aliases"):
        database.sql(f"SELECT 1 AS a0, {doubled}")


def test_the_tables_of_one_statement_are_limited(database):
    database.write("m v=1i 1")

    def reading(power):
        doubled = (
            f"t{n + 1} AS (SELECT v FROM t{n} UNION ALL SELECT v FROM t{n})" for n in range(power)
        )
        return f"WITH t0 AS (SELECT v FROM m), {', '.join(doubled)} SELECT sum(v) FROM t{power}"

    assert database.sql(reading(8)) == [[256]]
    with pytest.raises(errors.LimitError, match="max_scans"):
        database.sql(reading(60))
