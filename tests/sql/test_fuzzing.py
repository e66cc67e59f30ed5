"""The parser on mangled statements of every kind. `test_against_duckdb` runs mangled queries."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from kalends import errors
from kalends_common.limits import Limits
from kalends_frontend.sql.parser import parse
from tests.sql.mutations import mutated
from tests.sql.script import steps

SEEDS = range(int(os.environ.get("SQL_SEEDS", "1")))
STATEMENTS = [
    statement
    for path in sorted((Path(__file__).parent / "cases").glob("*.test"))
    for _, (directive, *_), text in steps(path)
    if directive not in ("write", "generate", "database")
    for statement in text.partition("----")[0].split(";\n")
    if 0 < len(statement) < 1_000
]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parser_reads_or_refuses_any_text(seed):
    chance, limits, read = random.Random(seed), Limits(), 0
    for _ in range(6_000):
        with suppress(errors.Error):
            read += bool(parse(mutated(chance, STATEMENTS), limits))
    assert 500 < read < 5_500
