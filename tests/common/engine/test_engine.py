import threading
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import product
from random import Random

import pyarrow as pa
import pytest

from kalends.errors import CancelledError, OutOfRangeError
from kalends_common import engine
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, UBIGINT, decimal
from kalends_common.engine.decimals import divide_digits
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.engine.evaluation import in_duckdb
from kalends_common.plan import expressions
from kalends_common.plan.expressions import Call, Literal, Ref

VALUES = {
    BIGINT: [-(2**63), 0, 7],
    UBIGINT: [0, 2**64 - 1],
    DOUBLE: [float("nan"), float("inf"), -0.0, 0.0, 1e-320],
    STRING: ["", "a'b", "Z", "é\0", "\u00a0"],
    BOOLEAN: [True, False],
    decimal(38, 3): [Decimal("-0.001"), Decimal("9" * 35)],
}


def random_condition(random, depth):
    type_ = random.choice(list(VALUES))
    column = Ref(str(type_), type_)
    literals = [Literal(random.choice([*VALUES[type_], None]), type_) for _ in range(2)]
    if depth:
        function, count = random.choice([("and", 3), ("or", 2), ("not", 1), ("is null", 1)])
        return Call(
            function, tuple(random_condition(random, depth - 1) for _ in range(count)), BOOLEAN
        )
    if random.random() < 0.3:
        return Call("in", (column, *literals), BOOLEAN)
    return Call(random.choice(COMPARISONS), tuple(random.sample([column, literals[0]], 2)), BOOLEAN)


@pytest.mark.slow
def test_arrow_gives_what_duckdb_gives_on_either_side_of_the_wire():
    random = Random(0)
    columns = {
        str(type_): pa.array(random.choices([*values, None], k=60), type_.arrow)
        for type_, values in VALUES.items()
    }
    for _ in range(400):
        condition = random_condition(random, random.randrange(3))
        sent = expressions.from_proto(expressions.to_proto(condition))
        assert engine.evaluate(sent, columns, 60) == in_duckdb(condition, columns, 60), condition


@pytest.mark.parametrize("size", [10**3, 2**53, 2**63, 10**30])
@pytest.mark.parametrize("scale", [0, 3, 22])
def test_casts_and_quotients_in_arrow_are_those_of_duckdb_to_the_last_bit(size, scale):
    random, source, exact = Random(scale), decimal(38, scale), Context(prec=200)
    sums = [exact.scaleb(random.randrange(1 - size, size), -scale) for _ in range(300)]
    counts = [random.randrange(1, min(size, 2**63)) for _ in sums]
    columns = {
        "sum": pa.array([None, None, *sums], source.arrow).slice(1),
        "count": pa.array([0, *counts]),
    }
    total, count = (
        Call("cast", (ref,), DOUBLE) for ref in (Ref("sum", source), Ref("count", BIGINT))
    )
    tried = [total, count, Call("/", (total, count), DOUBLE), Call("/", (count, total), DOUBLE)]
    if not scale and size <= 2**63:
        tried.append(Call("cast", (Ref("sum", source),), BIGINT))
    for expression in tried:
        assert engine.suits_arrow(expression)
        assert engine.evaluate(expression, columns, 301) == in_duckdb(expression, columns, 301)


@pytest.mark.parametrize("function", ["+", "-", "*"])
@pytest.mark.parametrize("type_", [BIGINT, DOUBLE])
def test_arithmetic_in_arrow_gives_and_refuses_what_duckdb_does(function, type_):
    def outcome(evaluate, columns):
        try:
            return repr(evaluate(expression, columns, 1).to_pylist())
        except OutOfRangeError as error:
            return str(error)

    expression = Call(function, (Ref("a", type_), Ref("b", type_)), type_)
    assert engine.suits_arrow(expression)
    values = [*VALUES[type_], None, -1, 2**63 - 1 if type_ == BIGINT else 1e308]
    for a, b in product(values, repeat=2):
        columns = {"a": pa.array([a], type_.arrow), "b": pa.array([b], type_.arrow)}
        assert outcome(engine.evaluate, columns) == outcome(in_duckdb, columns)


@pytest.mark.parametrize("digits", [3, 11, 38])
def test_decimal_division_rounds_half_away_from_zero(digits):
    random, exact = Random(digits), Context(prec=200, rounding=ROUND_HALF_UP)
    above = [exact.scaleb(random.randrange(-(10**digits), 10**digits), -2) for _ in range(500)]
    below = [exact.scaleb(random.choice([-256, 3, 7, 1_024, 10**digits - 1]), -1) for _ in above]
    got = divide_digits(pa.array(map(str, above)), pa.array(map(str, below)), 8)
    for a, b, quotient in zip(above, below, got.to_pylist(), strict=True):
        assert Decimal(quotient) == exact.quantize(exact.divide(a, b), Decimal("1e-8"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT content FROM read_text('{file}')",
        "COPY (SELECT 'x') TO '{file}'",
        "ATTACH '{file}.db'",
        "SELECT text FROM a_python_object",
        "SET enable_external_access = true",
    ],
)
def test_even_raw_sql_reaches_nothing_outside_the_engine(tmp_path, sql):
    file = tmp_path / "readings.txt"
    file.write_text("kept")
    a_python_object = pa.table({"text": ["x"]})
    with pytest.raises(Exception, match=r".") as raised:
        list(engine.EngineCursor().run(sql.format(file=file), {}, a_python_object.schema))
    assert any(word in str(raised.value.__cause__) for word in ("disabled", "locked", "not exist"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_an_error_in_an_input_comes_out_as_it_went_in():
    schema, error = pa.schema([("n", pa.int64())]), KeyError("lost")

    def batches():
        yield pa.record_batch([[1, 2]], schema=schema)
        raise error

    with pytest.raises(KeyError) as raised:
        list(engine.EngineCursor().run("SELECT max(n) FROM t", {"t": (schema, batches())}, schema))
    assert raised.value is error


def test_another_thread_can_stop_an_evaluation():
    texts = {"text": pa.array(["a" * 2_000] * 100_000)}
    slow = Call("levenshtein", (Ref("text", STRING), Literal("b" * 20, STRING)), BIGINT)
    done = threading.Event()

    def keep_interrupting(interrupt):
        while not done.wait(0.01):
            interrupt()

    with engine.Interruptible() as interrupt:
        threading.Thread(target=keep_interrupting, args=[interrupt]).start()
        try:
            with pytest.raises(CancelledError):
                engine.evaluate(slow, texts, 100_000)
        finally:
            done.set()
