"""A datanode's parts on a real folder, with the test in place of the catalog, clock and threads."""

from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa

from kalends.v1 import datanode_pb2 as pb
from kalends.v1 import filters_pb2
from kalends.v1.derived_pb2 import CommitRequest
from kalends_common.calendar import Precision
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.catalog import Catalog, Database, Region
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.tables import Tables
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP
from kalends_common.columnar.arrays import encode_columns
from kalends_common.files.disk import Disk
from kalends_common.limits import Limits
from kalends_common.plan import expressions
from kalends_common.plan.fragments import Fragment
from kalends_common.plan.key_filters import Update
from kalends_common.writes.rows import Rows
from kalends_datanode.derived.committing import Committer
from kalends_datanode.derived.service import DerivedService
from kalends_datanode.filters import FilterService
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.scopes import ScopeReader
from kalends_datanode.service import DatanodeService
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.writes import RegionWriter

NODE = "datanode-1"
REGIONS = (101, 102)
REGION = REGIONS[0]
TOKEN = 77

METER = Table(
    "public",
    "meter",
    (Column("time", TIMESTAMP), Column("site", STRING, is_tag=True), Column("kwh", BIGINT)),
    shard_duration=1_000,
    id=1,
    version=1,
)
ROLLUP = replace(METER, name="rollup", id=2, kind=QueryTarget("hourly", token=TOKEN))


def catalog_of(*tables, version=1, precision=Precision.MS):
    """A tick is a millisecond, as it is for the clock."""
    database = Database(
        "public", precision, id=1, regions=tuple(Region(id_, NODE) for id_ in REGIONS)
    )
    return Catalog(version, "cluster", {}, {"public": database}, Tables(tables))


def named(table):
    return pb.TableVersion(id=table.id, version=table.version)


def rows_message(table, rows):
    """`rows` are dicts, or tuples of all the table's columns."""
    rows = [
        row if isinstance(row, dict) else dict(zip(table.by_name, row, strict=True)) for row in rows
    ]
    given = [column for column in table.columns if any(column.name in row for row in rows)]
    columns = {
        column.name: pa.array([row.get(column.name) for row in rows], column.type.arrow)
        for column in given or table.columns
    }
    return Rows.from_columns(table, columns).to_proto(is_compressed=True)


def write_request(table, rows_by_region, request_id=""):
    regions = [
        pb.RegionRows(region_id=region, rows=rows_message(table, rows))
        for region, rows in rows_by_region.items()
    ]
    return pb.WriteRowsRequest(table=named(table), request_id=request_id, regions=regions)


def scope_requests(table, times, *parts, series=None):
    scope = CommitRequest.Scope(
        table=named(table),
        times=[TimeRange(*each).to_proto() for each in times],
        series=series and encode_columns(series),
    )
    yield CommitRequest(scope=scope)
    for rows in filter(None, parts):
        yield CommitRequest(rows=rows_message(table, rows))


def commit_requests(table, *scopes, windows=(), token=TOKEN, region=REGION, **header):
    header = CommitRequest.Header(
        table=named(table),
        region_id=region,
        token=token,
        windows=[TimeRange(*window).to_proto() for window in windows],
        **header,
    )
    yield CommitRequest(header=header)
    for scope in scopes:
        yield from scope
    yield CommitRequest(end={})


def replace_requests(table, windows, *parts, offsets=None, **header):
    scope = scope_requests(table, windows, *parts)
    return commit_requests(table, scope, windows=windows, source_offsets=offsets, **header)


def delete_request(table, *targets, request_id="", regions=REGIONS):
    """Each target is some time ranges, a condition on tags or None, and perhaps one on keys."""
    deletions = [
        pb.Deletion(
            time_ranges=[TimeRange(*each).to_proto() for each in ranges],
            series_condition=expressions.to_proto(condition),
            key_condition=expressions.to_proto(expressions.conjoin(filter(None, on_keys))),
        )
        for ranges, condition, *on_keys in targets
    ]
    return pb.DeleteRequest(
        table=named(table), request_id=request_id, region_ids=regions, deletions=deletions
    )


def site_is(name):
    return expressions.Call(
        "=", (expressions.Ref("site", STRING), expressions.Literal(name, STRING)), BOOLEAN
    )


def scan_request(table, fragment=None, regions=REGIONS, **options):
    fragment = fragment or Fragment(columns=tuple(table.by_name))
    return pb.ScanRequest(
        table=named(table), region_ids=regions, fragment=fragment.to_proto(), **options
    )


def rows_in(responses, table, fragment=None):
    schema = (fragment or Fragment(columns=tuple(table.by_name))).output_schema(table)
    batches = [pa.ipc.read_record_batch(each.batch, schema) for each in responses if each.batch]
    for batch in batches:
        batch.validate(full=True)
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


class Call:
    """The little that the service asks of gRPC's context."""

    active = True

    def is_active(self):
        return self.active

    def add_callback(self, on_end):
        return self.active


class Rig:
    def __init__(self, folder, *tables, disk=None, **limits):
        self.folder = folder
        self.disk = disk or Disk()
        self.limits = Limits(**limits)
        self.catalog = catalog_of(*tables or (METER, ROLLUP))
        self.now_ms = 1_000_000

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.cache = ScanCache(self.limits.memory_bytes // 4)
        self.store = Store(self.disk, self.folder, NODE, lambda: self.now_ms, self.cache.forget)
        self.maintenance = Maintenance(self.store, self.limits, stall_timeout_s=0.01)
        self.writer = RegionWriter(self.store, self.maintenance, self.limits)
        self.filters = FilterService(SimpleNamespace(add=lambda *_: None), self.limits)
        self.filters.start()
        self.service = DatanodeService(
            self.store,
            self.maintenance,
            self.writer,
            self.cache,
            self.filters,
            lambda _: self.catalog,
            self.limits,
        )
        reader = ScopeReader(self.cache, self.filters)
        self.committer = Committer(self.store, self.maintenance, self.writer, reader, self.limits)
        self.derived = DerivedService(
            self.store, self.committer, self.service.held, self.service.catch_up
        )
        self.service.serving = True
        self.store.follow(self.catalog)
        self.store.recover()

    def stop(self):
        self.filters.stop()
        self.store.close()

    def restart(self):
        self.stop()
        self.start()

    def follow(self, catalog):
        self.catalog = catalog
        self.store.follow(catalog)

    def alter(self, table, **changes):
        version = self.catalog.version + 1
        table = replace(table, version=version, **changes)
        self.follow(catalog_of(*{**self.catalog.tables, table.id: table}.values(), version=version))
        return table

    def write(self, rows, table=METER, request_id="", region=REGION):
        self.service.Write(write_request(table, {region: rows}, request_id), Call())

    def replace(self, windows, *parts, table=ROLLUP, **header):
        """Says whether it was done."""
        requests = replace_requests(table, windows, *parts, **header)
        return not self.derived.Commit(requests, Call()).superseded

    def delete(self, ranges=ALL_TIME, condition=None, table=METER, **options):
        self.service.Delete(delete_request(table, (ranges, condition), **options), Call())

    def compact(self, *table_ids):
        self.service.Compact(pb.CompactRequest(region_ids=REGIONS, table_ids=table_ids), Call())

    def push(self, query_id, filter_id, payload, epoch=1):
        item = Update(query_id, filter_id, epoch, False, payload).to_proto()
        self.filters.Push(filters_pb2.PushRequest(items=[item]), Call())

    def flush(self):
        self.service.Flush(pb.FlushRequest(region_ids=REGIONS), Call())

    def settle(self):
        while self.maintenance.step():
            pass

    def stream(self, table=METER, fragment=None, call=None, **options):
        return self.service.Scan(scan_request(table, fragment, **options), call or Call())

    def scan(self, table=METER, fragment=None, **options):
        return rows_in(self.stream(table, fragment, **options), table, fragment)

    def rows(self, table=METER):
        return sorted(self.scan(table))

    def stats(self, fragment, table=METER, **options):
        return list(self.stream(table, fragment, **options))[-1].stats

    def files(self, pattern="*.parquet"):
        return sorted(path for path in self.folder.rglob(pattern) if path.is_file())

    def contents(self, table=METER):
        return self.store.open(REGION).region.table(table).contents
