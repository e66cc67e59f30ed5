"""Writes that create tables, and what a write costs among many tables."""

from dataclasses import replace

import pyarrow as pa
import pytest

import kalends
from kalends import errors
from kalends_common.catalog.tables import Namespace
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.ingest.schema import evolution


def count_changes(monkeypatch, before_first=lambda: None):
    """Returns a list that gets each request by which a frontend changes the catalog."""
    requests, change = [], Cluster.change

    def counted(cluster, method, request):
        requests.append(request)
        if len(requests) == 1:
            before_first()
        return change(cluster, method, request)

    monkeypatch.setattr(Cluster, "change", counted)
    return requests


def test_hundreds_of_new_tables_take_two_changes_of_the_catalog(database, monkeypatch):
    requests = count_changes(monkeypatch)
    database.write("\n".join(f"m{number},site=a v={number}i 1" for number in range(201)))
    assert [len(request.tables) for request in requests] == [200, 1]
    assert len(database.sql("SHOW TABLES")) == 201
    assert database.sql("SELECT v FROM m0 UNION ALL SELECT v FROM m200 ORDER BY v") == [[0], [200]]


def test_a_table_that_another_has_just_created_is_written_as_they_declared_it(
    database, monkeypatch
):
    def create_first():
        database.sql("CREATE TABLE raced (time TIMESTAMP, v BIGINT, unit STRING DEFAULT 'kWh')")

    count_changes(monkeypatch, create_first)
    database.write("raced v=1i 1\nown v=2i 1")
    assert database.sql("SELECT v, unit FROM raced") == [[1, "kWh"]]
    assert database.sql("SELECT v FROM own") == [[2]]


def test_wide_tables_are_split_among_commands_that_config_nodes_accept(database, monkeypatch):
    monkeypatch.setattr(evolution, "_COLUMNS_PER_COMMAND", 6)
    requests = count_changes(monkeypatch)
    field_counts = {"a": 7, "b": 2, "c": 2, "d": 1}
    lines = [
        f"{name} {','.join(f'v{number}=1i' for number in range(count))} 1"
        for name, count in field_counts.items()
    ]
    database.write("\n".join(lines))
    batches = [[table.name for table in request.tables] for request in requests]
    assert batches == [["a"], ["b", "c"], ["d"]]
    assert database.sql("SELECT a.v6, d.v0 FROM a JOIN d ON a.time = d.time") == [[1, 1]]


def test_a_write_plans_again_as_soon_as_its_database_has_been_replaced(database, monkeypatch):
    def replace_database():
        database.sql(f"DROP DATABASE {database.name}")
        replace(database, name="public").sql(
            f"CREATE DATABASE {database.name} WITH (precision='ms')"
        )

    monkeypatch.setattr(evolution, "_TABLES_PER_COMMAND", 1)
    count_changes(monkeypatch, replace_database)
    database.write("a v=1i 1000000\nb v=2i 1000000\nc v=3i 1000000")
    durations = database.sql(
        "SELECT shard_duration FROM system.tables "
        f"WHERE database = '{database.name}' AND name IN ('b', 'c')"
    )
    assert durations == [["7d"], ["7d"]]


def test_a_bad_line_creates_no_table_and_costs_the_others_nothing(database):
    with pytest.raises(errors.DataError, match="2 lines stored, 1 refused"):
        database.write("a v=1i 1\nbad v=oops 1\nc v=3i 1")
    assert database.sql("SHOW TABLES") == [["a"], ["c"]]


def count_calls(monkeypatch, owner, name):
    """Returns a list that gets the arguments of each call to a method."""
    calls, method = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(arguments)
        return method(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_an_arrow_write_creates_its_table_without_listing_the_others(
    standalone, database, monkeypatch
):
    listings = count_calls(monkeypatch, Namespace, "__iter__")
    with kalends.connect(standalone.grpc, database=database.name) as client:
        client.write("Prices", pa.table({"v": [1]}))
        client.write("prices", pa.table({"v": [2]}))
    assert not listings
    assert database.sql('SELECT v FROM "Prices" ORDER BY v') == [[1], [2]]
