"""Random changes and random fragments, against a model made of dicts and loops."""

import itertools
import math
import os
import random
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.kinds import BaseTable, QueryTarget
from kalends_common.catalog.schema import WRITE_ORDER, Column, Retention, Table
from kalends_common.catalog.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    STRING,
    TIMESTAMP,
    UBIGINT,
    decimal,
)
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    DynamicFilter,
    FixedSlices,
    Fragment,
    Head,
    HeadOrder,
    ListedSlices,
    PartialAggregate,
)
from kalends_common.plan.key_filters import KeyFilter
from kalends_common.plan.key_filters.ordinals import ordinals_of
from kalends_datanode.scan import evenly_spaced, pipeline
from kalends_datanode.scan.aggregation import aggregator
from kalends_datanode.scan.reading import selections, sources
from kalends_datanode.storage import memtable
from kalends_datanode.storage.index import matching
from kalends_datanode.storage.rows import segments, sorting, summaries
from kalends_datanode.storage.rows.summaries import numpy_type
from kalends_datanode.storage.table import compaction
from kalends_datanode.storage.table.corrections import REST_MS
from tests.crashable_disk import CrashableDisk
from tests.datanode.plain import COMPARISONS, comparable, evaluate, grouped, partial, rank
from tests.datanode.rig import REGIONS, TOKEN, Rig, delete_request, rows_in, write_request
from tests.datanode.rig import Call as Context

VALUES = {
    Column("site", STRING, is_tag=True): ["a", "b", "", "ä\0"],
    Column("floor", BIGINT, is_tag=True): [-1, 7],
    Column("small", BIGINT): list(range(-5, 6)),
    Column("big", BIGINT): [-(2**63), 2**63 - 1, 2**62, 1],
    Column("unsigned", UBIGINT): [0, 5, 2**64 - 1],
    Column("real", DOUBLE): [0.5, -2.25, 8.0, 1.0, 3.0, math.inf, math.nan],
    Column("money", decimal(18, 3)): [Decimal("0.001"), Decimal("-999999999999999.999")],
    Column("cents", decimal(4, 2)): [Decimal("0.25"), Decimal("-99.99")],
    Column("wide", decimal(38, 2)): [Decimal("1.50"), Decimal(10**25), Decimal(-3 * 10**24)],
    Column("note.text", STRING): ["", "x", "é", "zz"],
    Column("on", BOOLEAN): [False, True],
    # These are added along the way.
    Column("seen", TIMESTAMP): [MIN_TICKS, 0, MAX_TICKS],
    Column("rate", decimal(5, 1), is_tag=True): [Decimal("1.5"), Decimal("-2.0")],
    Column("live", BOOLEAN, is_tag=True): [False, True],
}
KEY_VALUES = {
    Column("id", STRING, is_key=True): ["", "e1", "e10", "é", "\U0001f600", "\uffff"],
    Column("part", UBIGINT, is_key=True): [0, 1, 2**64 - 1],
    Column("tariff", decimal(4, 1), is_key=True): [Decimal("-0.5"), Decimal("2.0")],
    Column("serial", decimal(30, 0), is_key=True): [Decimal(-(10**29)), Decimal(3)],
    Column("retried", BOOLEAN, is_key=True): [False, True],
}
FIRST_COLUMNS = 11
DENSE_COLUMNS = ("time", "site", "small", "real")
SPAN = 120
SEEDS = {"tags": 26, "key columns": 6, "every row": 4}
SEEDS_FACTOR = int(os.environ.get("SQL_SEEDS", "1"))


def inside(time, ranges):
    return any(first <= time <= last for first, last in ranges)


class Run:
    def __init__(self, kind, seed, folder):
        self.random = random.Random(seed)
        self.base = [0, -SPAN // 2, MIN_TICKS, MAX_TICKS - SPAN + 1][seed % 4]
        clock = (Column("time", TIMESTAMP),) if seed % 7 else ()
        columns = (*clock, *list(VALUES)[:FIRST_COLUMNS])
        self.table = Table(
            "public", "t", columns, self.random.choice([7, 50, 10**6]), id=1, version=1
        )
        if kind == "key columns":
            keys = self.random.sample(list(KEY_VALUES), self.random.randint(1, 2))
            self.table = replace(self.table, columns=(*columns, *keys))
        elif kind == "every row":
            fields = tuple(column for column in columns if not column.is_tag)
            self.table = replace(self.table, columns=fields, keeps_every_row=bool(clock))
        self.is_crowded = kind != "tags" and seed % 2 > 0
        """Rows have few times, so that those of one time fill segments and row groups."""
        self.numbers = itertools.count()
        self.requests = []
        self.rig = Rig(folder, self.table, disk=CrashableDisk(folder))
        self.model = {}
        self.oldest = MIN_TICKS
        self.queries = 0
        self.is_dense = seed % 3 > 0
        """Few series with many rows each, so that segments are long and often stand alone."""

    def time(self):
        return self.base + self.random.randrange(SPAN) if self.table.has_time else 0

    def ranges(self):
        edges = sorted({self.time() for _ in range(self.random.choice([2, 2, 6]))})
        pairs = zip(edges[::2], edges[1::2] or edges, strict=False)
        return tuple(TimeRange(*pair) for pair in pairs)

    def random_rows(self, ranges):
        pick = self.random
        columns = [column for column in self.table.columns if column in VALUES]
        given = [column for column in columns if pick.random() < (0.6 if column.is_tag else 0.8)]
        if self.is_dense:
            given = [columns[0], *(column for column in given if not column.is_tag)]
        nulls, rows = pick.choice([0, 0, 0.4]), []
        for _ in range(pick.choice([1, 5, 60, 60])):
            row = {c.name: None if pick.random() < nulls else pick.choice(VALUES[c]) for c in given}
            row |= {key.name: self.value(key) for key in self.table.keys}
            first, last = pick.choice(ranges)
            time = pick.randint(first, last)
            time = max(first, time - time % 20) if self.is_crowded else time
            rows.append(row | ({"time": time} if self.table.has_time else {}))
        # Nothing says whether a row that is written as it expires was ever there.
        return [row for row in rows if row.get("time", 0) >= self.oldest] if any(rows) else []

    def key(self, row):
        tags = ((tag.name, row.get(tag.name)) for tag in self.table.tags)
        series = frozenset(pair for pair in tags if pair[1] is not None)
        if not self.table.is_keyed:  # A derived table's rows have no order.
            return series, row.get("time", 0), next(self.numbers), bool(self.table.writer)
        return series, row.get("time", 0), *(row[key.name] for key in self.table.keys)

    def region_of(self, row):
        return REGIONS[row.get("site") == "b"]

    def remember(self, rows):
        for row in rows:
            given = {name: value for name, value in row.items() if value is not None}
            self.model.setdefault(self.key(row), {}).update(given)

    def write(self):
        if self.table.writer:
            self.table = self.rig.alter(self.table, kind=BaseTable())
        rows = self.random_rows(self.ranges())
        parts = {id_: [row for row in rows if self.region_of(row) == id_] for id_ in REGIONS}
        self.requests.append((parts, f"request {len(self.requests)}"))
        self.rig.service.Write(write_request(self.table, *self.requests[-1]), Context())
        self.remember(rows)

    def retry(self):
        """Sends an earlier write again, which must change nothing."""
        if self.requests and not self.table.writer:
            request = write_request(self.table, *self.random.choice(self.requests))
            self.rig.service.Write(request, Context())

    def replace(self):
        if not self.table.writer:
            self.table = self.rig.alter(self.table, kind=QueryTarget("q", token=TOKEN))
        windows, region = self.ranges(), self.random.choice(REGIONS)
        parts = [
            [row for row in self.random_rows(windows) if self.region_of(row) == region]
            for _ in range(self.random.randrange(4))
        ]
        self.rig.committer.stage_bytes = self.random.choice([1, 5_000, 10**9])
        assert self.rig.replace(windows, *parts, table=self.table, region=region)
        self.model = {
            key: row
            for key, row in self.model.items()
            if self.region_of(row) != region or not any(a <= key[1] <= b for a, b in windows)
        }
        for rows in parts:
            self.remember(rows)

    def add_column(self):
        addable = (column for column in VALUES if self.table.is_keyed or not column.is_tag)
        if missing := [column for column in addable if column not in self.table.columns]:
            self.table = self.rig.alter(self.table, columns=(*self.table.columns, missing[0]))

    def flush(self):
        self.rig.flush()

    def merge(self):
        """Does the merges that are due, perhaps with those of thin corrections."""
        self.rig.maintenance._merge_bytes = max_bytes = self.random.choice([300, 3_000, 10**9])
        self.rig.settle()
        rested_ms = self.rig.now_ms + REST_MS
        for each in self.rig.store.regions():
            for _ in range(self.random.choice([0, 1, 100])):
                each.flusher.merge_thin(rested_ms, max_bytes, lambda: None)
        self.check_order()

    def lose_power(self):
        self.rig.stop()
        self.rig.disk = self.rig.disk.power_cycle(self.random.randrange(1_000))
        self.rig.start()

    def delete(self):
        if self.table.writer:
            self.table = self.rig.alter(self.table, kind=BaseTable())
        pick = self.random
        targets = [
            (
                self.ranges(),
                self.condition(self.table.tags, 0.7),
                self.condition(self.table.keys, 0.7),
            )
            for _ in range(pick.choice([1, 2]))
        ]
        self.rig.service.Delete(delete_request(self.table, *targets), Context())
        self.model = {
            key: row
            for key, row in self.model.items()
            if not any(
                inside(key[1], ranges) and evaluate(tags, row) and evaluate(keys, row)
                for ranges, tags, keys in targets
            )
        }

    def compact(self):
        self.rig.maintenance._merge_bytes = self.random.choice([300, 3_000, 10**9])
        self.rig.compact()
        contents = self.rig.contents(self.table)
        assert not contents.tombstones
        assert not contents.deletions

    def expire(self):
        """Moves the clock or the TTL, either way. Whatever has been seen to expire stays gone."""
        if not self.table.has_time or abs(self.base) > SPAN:
            return
        ttl = self.random.randrange(1, SPAN)
        retention = Retention(Duration(ticks=ttl))
        self.table = self.rig.alter(self.table, retention=Retention())
        ends = [file.times.last for file in self.rig.contents(self.table).files.all]
        edges = [end for end in ends if end < self.base + SPAN // 2]
        self.rig.now_ms = ttl + self.random.choice([self.base + SPAN // 9, *edges])
        self.table = self.rig.alter(self.table, retention=retention)
        self.oldest = max(self.oldest, self.rig.now_ms - ttl)
        self.model = {key: row for key, row in self.model.items() if key[1] >= self.oldest}
        self.check_everything()
        self.rig.settle()
        self.check_everything()

    def check_everything(self):
        everything = [tuple(map(row.get, self.table.by_name)) for row in self.model.values()]
        assert comparable(self.rig.scan(self.table)) == comparable(everything)
        if self.table.keeps_every_row:
            self.check_write_order()

    def check_write_order(self):
        fragment = Fragment(columns=(WRITE_ORDER.name, *self.table.by_name))
        numbered = [row for row in self.rig.scan(self.table, fragment) if row[0] is not None]
        found = [row[1:] for row in sorted(numbered, key=lambda row: row[0])]
        written = [row for (*_, is_derived), row in self.model.items() if not is_derived]
        expected = [tuple(map(row.get, self.table.by_name)) for row in written]
        assert comparable((n, *row) for n, row in enumerate(found)) == comparable(
            (n, *row) for n, row in enumerate(expected)
        )

    def check_order(self):
        """Within a shard, each series goes forward in time from one ordered file to the next."""
        latest = {}
        for file in self.rig.contents(self.table).files.all if self.table.is_keyed else ():
            index = file.read_footer().segments
            for series, first, last in zip(index.series, index.first, index.last, strict=True):
                if file.entry.is_ordered and len(file.entry.shards) == 1:
                    key = series, file.entry.shards[0]
                    time, holder = latest.get(key, (-math.inf, None))
                    is_tie = holder is file and self.table.keys and int(first) == time
                    assert int(first) > time or is_tie
                    latest[key] = int(last), file

    def value(self, column):
        if column.name == "time":
            return self.time()
        return self.random.choice((KEY_VALUES if column.is_key else VALUES)[column])

    def operand(self, columns):
        """A column or a cast of one, and a way to draw values for it."""
        column = self.random.choice(columns)
        if self.is_dense and (common := [c for c in columns if c.name in DENSE_COLUMNS]):
            column = self.random.choice([column, *common, *common])
        operand = Ref(column.name, column.type)
        if column.name == "small" and self.random.random() < 0.3:
            type_, convert = self.random.choice([(DOUBLE, float), (decimal(24, 1), Decimal)])
            return Call("cast", (operand,), type_), lambda: convert(self.value(column)) / 2
        return operand, lambda: self.value(column)

    def condition(self, columns, chance=0.4):
        pick = self.random
        if not columns or pick.random() >= chance:
            return None
        function = pick.choice([*COMPARISONS, "=", "in", "is null", "like", "not", "and", "or"])
        if function in ("not", "and", "or"):
            count = 1 if function == "not" else 2
            return Call(function, tuple(self.condition(columns, 1) for _ in range(count)), BOOLEAN)
        operand, draw = self.operand(columns)
        if function == "like" and operand.type == STRING:
            return Call(function, (operand, Literal("a%", STRING)), BOOLEAN)
        if function in ("is null", "like"):
            return Call("is null", (operand,), BOOLEAN)
        values = [Literal(draw(), operand.type) for _ in range(2)]
        if function == "in":
            return Call(function, (operand, *values), BOOLEAN)
        return Call(function, tuple(pick.sample([operand, values[0]], 2)), BOOLEAN)

    def dynamic_filter(self, columns):
        """Its placeholder, and the test that it stands for. The update has been sent."""
        key, draw = self.operand(columns)
        values, keeps_null = sorted([draw(), draw()], key=rank), self.random.random() < 0.3
        ordinals = ordinals_of(pa.array(values, key.type.arrow), key.type)
        is_list = self.random.random() < 0.5
        if is_list:
            payload = KeyFilter.listing(key.type, ordinals, keeps_null=keeps_null)
        else:
            payload = KeyFilter.between(key.type, *ordinals.to_pylist(), keeps_null=keeps_null)
        self.rig.push(str(self.queries), 1, payload)

        def keeps(row):
            if (value := evaluate(key, row)) is None:
                return keeps_null
            low, high = map(rank, values)
            return rank(value) in (low, high) if is_list else low <= rank(value) <= high

        return (DynamicFilter(1, key, is_awaited=True),), keeps

    def end_aggregation(self):
        pick = self.random
        value, time = pick.choice(
            [
                (AggregateFunction.FIRST, AggregateFunction.MIN),
                (AggregateFunction.LAST, AggregateFunction.MAX),
            ]
        )
        aggregates = [
            PartialAggregate(value, self.operand(self.table.fields)[0])
            for _ in range(pick.randint(1, 2))
        ]
        if self.table.has_time and (pick.random() < 0.5 or self.table.tie_breakers):
            aggregates.append(PartialAggregate(time, Ref("time", TIMESTAMP)))
        tags = pick.choice([(), ("site",), ("site", "floor")]) if self.table.tags else ()
        return Aggregation(tags, None, self.sendable(aggregates))

    def aggregation(self):
        pick, aggregates = self.random, [PartialAggregate(AggregateFunction.COUNT, None)]
        columns = self.table.columns
        if pick.random() < 0.6:
            columns = [each for each in columns if not each.is_tag and numpy_type(each.type)]
        for column in pick.sample(columns, pick.choice([1, 2, 5])):
            function, argument = pick.choice(list(AggregateFunction)), Ref(column.name, column.type)
            if column.name == "small" and pick.random() < 0.3:
                argument = Call("+", (argument, Literal(1, BIGINT)), BIGINT)
            if column.type.is_numeric and pick.random() < 0.4:
                function = AggregateFunction.SUM
            if function is not AggregateFunction.SUM or column.type.is_numeric:
                aggregates.append(PartialAggregate(function, argument))
        starts = np.array(sorted({self.time() for _ in range(5)} | {MIN_TICKS}))
        origin = pick.choice([0, 3, MIN_TICKS, MAX_TICKS])
        fixed = FixedSlices(origin, pick.choice([1, 7, 10, 40, MAX_TICKS]))
        names = [tag.name for tag in self.table.tags]
        tags = pick.sample(names, min(len(names), pick.randrange(3)))
        cuts = pick.choice([None, fixed, fixed, ListedSlices(starts, MAX_TICKS)])
        return Aggregation(tuple(tags), cuts, self.sendable(aggregates))

    def sendable(self, aggregates):
        """Where a series can have several rows at one time, frontends pick the first and last."""
        has_ties = self.table.keys or not self.table.is_keyed
        picked = (AggregateFunction.FIRST, AggregateFunction.LAST) if has_ties else ()
        kept = tuple(each for each in aggregates if each.function not in picked)
        return kept or (PartialAggregate(AggregateFunction.COUNT, None),)

    def query(self):
        pick, table = self.random, self.table
        self.queries += 1
        plan = pick.choice([self.aggregation, self.aggregation, self.end_aggregation, None, None])
        filters, keeps = (), lambda _: True
        if pick.random() < 0.25 and (table.tags or not plan):
            filters, keeps = self.dynamic_filter(table.tags if plan else table.columns)
        fragment = Fragment(
            pick.choice([ALL_TIME, self.ranges()]),
            self.condition(table.tags),
            self.condition(table.columns, 0.25 if plan else 0.6),
            tuple(pick.sample(list(table.by_name), pick.randint(1, len(table.columns)))),
            plan and plan(),
            is_plain=pick.random() < 0.1,
            dynamic_filters=filters,
        )
        rows = [
            row
            for (_, time, *_), row in self.model.items()
            if inside(time, fragment.time_ranges)
            and evaluate(fragment.series_condition, row)
            and evaluate(fragment.row_condition, row)
            and keeps(row)
        ]
        if plan:
            self.check_aggregation(fragment, rows)
        elif table.has_time and pick.random() < 0.4:
            self.check_head(fragment, rows)
        else:
            expected = [tuple(map(row.get, fragment.columns)) for row in rows]
            assert comparable(self.scan(fragment)) == comparable(expected)

    def scan(self, fragment):
        responses = list(self.rig.stream(self.table, fragment, query_id=str(self.queries)))
        stats = responses[-1].stats
        for level in ("shard_groups", "shards", "files", "series", "chunks", "segments", "rows"):
            assert getattr(stats, f"{level}_read") <= getattr(stats, f"{level}_total")
        assert stats.rows_matched <= stats.rows_read
        return rows_in(responses, self.table, fragment)

    def check_aggregation(self, fragment, rows):
        plan = fragment.aggregation
        expected = list(grouped([partial(row, plan) for row in rows], plan))
        if plan.slices and any(row[0] < MIN_TICKS for row in expected):
            with pytest.raises(OutOfRangeError):
                self.scan(fragment)
        else:
            assert comparable(grouped(self.scan(fragment), plan)) == comparable(expected)
            if isinstance(plan.slices, FixedSlices):
                self.check_head_of_slices(fragment, expected)

    def check_head_of_slices(self, fragment, expected):
        head = Head(
            self.random.choice([1, 2, 5]),
            self.random.choice([HeadOrder.EARLIEST, HeadOrder.LATEST]),
        )
        found = list(grouped(self.scan(replace(fragment, head=head)), fragment.aggregation))
        starts = sorted({row[0] for row in expected}, reverse=head.order is HeadOrder.LATEST)
        needed = [row for row in expected if row[0] in starts[: head.rows]]
        assert comparable(needed) <= comparable(found) <= comparable(expected)

    def check_head(self, fragment, rows):
        head = Head(self.random.choice([0, 1, 2, 5, 30]), self.random.choice(list(HeadOrder)))
        fragment = replace(fragment, columns=("time", *fragment.columns), head=head)
        every = sorted(
            (tuple(map(row.get, fragment.columns)) for row in rows),
            key=lambda row: row[0],
            reverse=head.order is HeadOrder.LATEST,
        )
        found = self.scan(fragment)
        assert comparable(found) <= comparable(every)
        assert len(found) >= len(every[: head.rows])
        if head.order is not HeadOrder.ANY:
            times = {row[0] for row in every[: head.rows]}
            assert comparable(row for row in every if row[0] in times) <= comparable(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind, count in SEEDS.items() for seed in range(count * SEEDS_FACTOR)],
)
def test_every_fragment_sees_the_rows_that_a_plain_model_holds(kind, seed, tmp_path, monkeypatch):
    run = Run(kind, seed, tmp_path / "data")
    monkeypatch.setattr(summaries, "MIN_MEAN_ROWS", 1 if seed % 9 else 2)
    # Small thresholds bring a few hundred rows to the paths that millions take.
    for module, name, small in [
        (segments, "MAX_GROUP_ROWS", 7),
        (segments, "MAX_SEGMENT_ROWS", 3),
        (segments, "ROWS_PER_CUT", 5),
        (memtable, "SPARE_CUTS", 0),
        (segments, "_SAMPLE_ROWS", 20),
        (matching, "_VALUES_PER_SEARCH", 0),
        (memtable, "MAX_PART_ROWS", 50),
        (sorting, "SPARSE_SHARD_ROWS", 16),
        (sorting, "_FREE_CELLS", 0),
        (memtable, "SMALL_PART_ROWS", 0),
        (compaction, "MANY_FILES", 2),
        (pipeline, "SMALL_RUN_ROWS", 20),
        (aggregator, "MAX_BUFFERED_BYTES", 2_000),
        (evenly_spaced, "MIN_ROWS", 0),
        (sources, "MAX_STRIPE_GROUPS", 5),
        (selections, "MIN_PREFILTERED_ROWS", 0),
    ]:
        if run.random.random() < 0.65:
            monkeypatch.setattr(module, name, small)
    steps = {run.write: 8, run.replace: 2, run.flush: 4, run.merge: 2, run.query: 45, run.retry: 2}
    steps |= {run.delete: 2, run.compact: 1, run.expire: 1, run.add_column: 1, run.lose_power: 1}
    with run.rig:
        for step in run.random.choices(list(steps), list(steps.values()), k=160):
            step()
        run.lose_power()
        run.check_everything()
        run.check_order()
