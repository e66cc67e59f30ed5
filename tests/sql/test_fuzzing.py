"""Whatever its text, a statement gets an answer or a refusal, and never INTERNAL."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from common.limits import Limits
from frontend.sql.parser import parse
from kalends import errors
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


@pytest.mark.parametrize("seed", SEEDS)
def test_a_node_answers_or_refuses_any_query_that_parses(database, seed):
    database.write('m,site=a kwh=1.5,v=2,n=3i,note="x" 1711848600000000000')
    queries = [text for text in STATEMENTS if text.startswith("SELECT")]
    queries = [text for text in queries if " FROM m " in f"{text} " or "FROM" not in text]
    chance, codes = random.Random(seed), []
    while len(codes) < 200:
        try:
            is_query = type(parse(text := mutated(chance, queries), Limits())).__name__ == "Select"
        except errors.Error:
            continue
        try:
            codes.append("OK" if is_query and database.reply(text) else "")
        except errors.Error as error:
            codes.append(error.code)
        assert codes[-1] != "INTERNAL", text
    assert codes.count("OK") > 20
