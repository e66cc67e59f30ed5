"""Comparisons on a run's own arrays, against DuckDB as their plain twin."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, TIMESTAMP, UBIGINT, decimal
from kalends_common.engine.evaluation import in_duckdb
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_datanode.scan.evaluation import Evaluator
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows.runs import SortedRun

DOUBLES = [-math.inf, -0.0, 0.0, 0.1, math.inf, math.nan]
LARGEST = 10**18 - 1


@pytest.mark.parametrize(
    ("type_", "stored", "numbers"),
    [
        (BIGINT, pa.array([-128, 0, 127], pa.int8()), [-(2**63), -128, 127, 128, None]),
        (BIGINT, pa.array([2**53, 2**53 + 1, None]), [2**53]),
        (BIGINT, pa.array([2**53, 2**53 + 1]), [2**53, 2**53 + 1]),
        (UBIGINT, pa.array([0, 2**64 - 2, 2**64 - 1], pa.uint64()), [0, 2**64 - 2]),
        (DOUBLE, pa.array(DOUBLES), DOUBLES),
        (decimal(9, 2), pa.array([-101, 5, 500], pa.int16()), [Decimal("-1.01"), Decimal(5)]),
        (decimal(18, 3), pa.array([LARGEST - 1, LARGEST]), [Decimal(LARGEST).scaleb(-3)]),
        (BOOLEAN, pa.array([False, True]), [True]),
    ],
)
def test_a_field_compares_with_a_number_as_in_the_engine(type_, stored, numbers):
    table = Table(
        "public", "t", (Column("time", TIMESTAMP), Column("v", type_)), 1, id=1, version=1
    )
    evaluator, rows = Evaluator(table, SeriesSnapshot()), len(stored)
    run = SortedRun(np.zeros(1, np.int32), np.array([0, rows]), np.arange(rows), {"v": stored})
    conditions = [
        Call(function, (Ref("v", type_), Literal(number, type_)), BOOLEAN)
        for function in ("=", "!=", "<", "<=", ">", ">=")
        for number in numbers
    ]
    for condition in [*conditions, Call("and", (conditions[-1], conditions[0]), BOOLEAN)]:
        expected = in_duckdb(condition, {"v": evaluator.column("v", run)}, rows)
        assert evaluator.mask(condition, run).tolist() == expected.fill_null(False).to_pylist()
