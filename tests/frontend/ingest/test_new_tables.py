"""One write whose lines name many tables that do not exist yet."""

from kalends_frontend.cluster.client import Cluster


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
