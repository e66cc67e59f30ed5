import pyarrow as pa
import pytest

from kalends.errors import NotFoundError
from kalends_cli.addresses import Address
from kalends_cli.client import connections
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading import input_file
from kalends_cli.importing.run import import_file
from kalends_common.calendar import Calendar, Precision, Zone


@pytest.fixture
def load(standalone, database, tmp_path, capsys, monkeypatch):
    """Imports text or bytes into `database`, and returns what was said."""
    monkeypatch.chdir(tmp_path)

    def load(content, table="t", tz=None, **options):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with connections.connect(Address.parse(standalone.grpc), database.name, tz) as db:
            import_file(db, path, table, ImportOptions(**options))
        return "".join(capsys.readouterr())

    return load


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(input_file, "BLOCK_CHARACTERS", 64)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The rows that an import would store in a new table, by time, and without a server."""
    monkeypatch.chdir(tmp_path)

    def read(content, tz="UTC", table="t", **options):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        db = _EmptyDatabase(Calendar(Zone.named(tz), Precision.NS))
        import_file(db, path, table, ImportOptions(**options))
        rows = sorted(db.rows, key=lambda row: row["time"])
        return [row | {"time": db.calendar.format(row["time"])} for row in rows]

    return read


class _EmptyDatabase:
    def __init__(self, calendar):
        self.calendar, self.rows = calendar, []

    def query(self, sql):
        if sql == "SELECT now()":
            return pa.table({"now": pa.array([], pa.timestamp("ns", self.calendar.zone.name))})
        if sql == "SHOW TABLES":
            return pa.table({"name": []})
        raise NotFoundError(sql)

    def write(self, _table, rows, _tags, **_):
        ticks = rows["time"].cast(pa.int64())
        self.rows += rows.drop_columns("time").append_column("time", ticks).to_pylist()
        return len(rows)
