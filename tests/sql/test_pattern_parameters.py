"""A pattern that comes as a parameter is read, and refused, as a literal one is."""

import pytest

import kalends
from kalends import errors


def test_delete_takes_only_an_anchored_parameter(standalone, database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 'prod-1'), ('2024-01-01', 'test')")
    with kalends.connect(standalone.grpc, database=database.name) as connection:
        with pytest.raises(errors.SemanticError, match="anywhere"):
            connection.query("DELETE FROM m WHERE site !~ $1", ["prod"])
        connection.query("DELETE FROM m WHERE site !~ $1", ["^prod"])
    assert database.sql("SELECT site FROM m") == [["prod-1"]]
