import gzip

import pytest

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.reading import input_file

GOOD = "".join(f"m,site=a v={n}i {n}\n" for n in range(20))


def test_a_file_gives_the_rows_that_posting_it_gives(load, database, small_blocks):
    notes = "".join(f'log,site=a\\ b note="{n}\r\nm v=0i 0\n\\"" {n}\r\n' for n in range(12))
    content = f"# a comment\n\n{GOOD}{notes}m,site=a w=1.5,ok=t 3\nm,rack=1 u=7u 4"
    load(gzip.compress(content.encode()), table=None, precision="s")
    queries = [
        "SELECT time, site, rack, v, w, ok, u FROM m ORDER BY 1, 2",
        "SELECT * FROM log ORDER BY 1",
    ]
    imported = [database.sql(query) for query in queries]
    database.sql("DROP TABLE m")
    database.sql("DROP TABLE log")
    database.write(content, precision="s")
    assert imported == [database.sql(query) for query in queries]
    assert list(map(len, imported)) == [21, 12]


@pytest.mark.parametrize("before", ["", "cpu,site=b mW=9 9"], ids=["new", "existing"])
def test_names_match_exactly_as_they_do_when_posted(before, load, database, small_blocks):
    content = f'CPU mW=1i 1\ncpu,Site=a MW="x" 2\n{GOOD}cpu,site=a mW=3 3\nCpu v=4 4\nCPU MW=t 5\n'

    def stored_by(store):
        database.write(before)
        store(content)
        tables = {}
        for name, *_ in database.sql("SHOW TABLES"):
            described = database.sql(f'DESCRIBE "{name}"')
            tables[name] = described, database.sql(f'SELECT * FROM "{name}" ORDER BY time')
        for name in tables:
            database.sql(f'DROP TABLE "{name}"')
        return tables

    imported = stored_by(lambda content: load(content, table=None))
    assert imported == stored_by(database.write)
    assert imported.keys() == {"CPU", "Cpu", "cpu", "m"}
    assert [row[1:] for row in imported["CPU"][1]] == [[1, None], [None, True]]


def test_times_are_nanoseconds_unless_the_first_is_likely_in_another_unit(load, database):
    load("small v=1 5\n", table=None)
    assert "as ms since 1970" in load("large v=1 1704067200000\n", table=None)
    assert database.sql("SELECT time FROM small") == [["1970-01-01T00:00:00.000000005Z"]]
    assert database.sql("SELECT time FROM large") == [["2024-01-01T00:00:00Z"]]


def test_a_number_goes_into_an_existing_decimal_by_its_digits(load, database):
    database.sql("CREATE TABLE m (time TIMESTAMP, kwh DECIMAL(20,3))")
    load("m kwh=12345678901234567.891 1\n", table="m")
    assert database.sql("SELECT kwh FROM m") == [["12345678901234567.891"]]


@pytest.mark.parametrize("after", ["", GOOD], ids=["last", "midway"])
def test_one_bad_line_refuses_the_file_and_is_named(after, load, database, small_blocks):
    for bad in ("m v= 1", 'm note="open 1', 'm v="text" 1', "m v=1i soon"):
        with pytest.raises(DataError, match="Line 21: "):
            load(f"{GOOD}{bad}\n{after}", table=None)
    assert database.sql("SHOW TABLES") == []


def test_lines_for_another_table_than_the_one_named_are_refused(load):
    with pytest.raises(SemanticError, match="Leave out --table"):
        load(GOOD, table="other")


def test_bad_lines_are_set_aside_whole_and_the_rest_stored(load, database, tmp_path, small_blocks):
    bad = [*(f"m v= {n}\n" for n in range(30)), 'm v="a\nm v=99i 99\n" 50\n', "other v=1 soon\n"]
    content = f'{GOOD}# fine\n{"".join(bad)}m s="x\ny" 70\n'
    assert "32 bad rows" in load(content, table=None, skip_bad_rows=True)
    assert (tmp_path / "input.bad.lp").read_text() == "".join(bad)
    assert database.sql("SELECT count(*), sum(v), max(s) FROM m") == [[21, 190, "x\ny"]]
    assert database.sql("SHOW TABLES") == [["m"]]


def test_a_file_gives_the_same_points_however_it_was_saved(read):
    clean = 'm,site=Müller v=1.5,s="a b" 1\nm,site=b v=2 2\n'
    for content in (
        "\ufeff" + clean.replace("\n", "\r\n"),
        clean.replace("\n", " \n  \n"),
        clean.rstrip(),
        clean.encode("utf-16"),
        clean.encode("windows-1252"),
    ):
        assert read(content, table=None) == read(clean, table=None)
    with pytest.raises(DataError, match="carriage return"):
        read(clean.replace("\n", "\r"), table=None)


def exported(*policies):
    ddl = "".join(f"CREATE DATABASE plant WITH NAME {policy}\n" for policy in policies)
    return f"# INFLUXDB EXPORT: 1677-09-21T00:12:43Z\n# DDL\n{ddl}# DML\n# writing tsm data\n{GOOD}"


def test_influxdbs_export_is_read_below_its_definition(load, database, small_blocks):
    with pytest.raises(DataError, match="Line 26"):
        load(exported("autogen") + "CREATE DATABASE below\n", table=None)
    load(exported("autogen"), table=None)
    assert database.sql("SELECT count(*), sum(v) FROM m") == [[20, 190]]


def export_of(**points_by_policy):
    ddl = "CREATE DATABASE plant WITH NAME autogen\n"
    ddl += "CREATE RETENTION POLICY year ON plant DURATION 0s REPLICATION 1\n"
    dml = "".join(
        f"# CONTEXT-DATABASE:plant\n# CONTEXT-RETENTION-POLICY:{policy}\n{points}\n"
        for policy, points in points_by_policy.items()
    )
    return f"# INFLUXDB EXPORT: 1677-09-21T00:12:43Z\n# DDL\n{ddl}# DML\n{dml}"


@pytest.mark.parametrize("block_characters", [64, 1 << 20])
def test_each_policy_of_an_export_keeps_its_own_points(
    load, database, monkeypatch, block_characters
):
    monkeypatch.setattr(input_file, "BLOCK_CHARACTERS", block_characters)
    decoy = 'n s="\n# CONTEXT-RETENTION-POLICY:other\n" 1\n'
    said = load(export_of(year=f"{decoy}m v=1 1", autogen="m v=2i 1"), table=None, precision="ns")
    assert '"autogen.m"' in said
    database.write("m v=3 2", rp="year")
    database.write("m v=4i 2")
    assert database.sql("SELECT v FROM m ORDER BY time") == [[1.0], [3.0]]
    assert database.sql('SELECT v FROM "autogen.m" ORDER BY time') == [[2], [4]]


def test_an_export_and_its_bad_lines_go_where_their_policys_writers_do(load, database, tmp_path):
    database.write('m v="text" 1')
    export = export_of(year="m v=1 1\nm v=oops 2")
    load(export, table=None, precision="ns", skip_bad_rows=True)
    load((tmp_path / "input.bad.lp").read_text().replace("oops", "2"), table=None, precision="ns")
    assert database.sql("SELECT v FROM m") == [["text"]]
    assert database.sql('SELECT v FROM "year.m" ORDER BY time') == [[1.0], [2.0]]


def test_an_export_whose_points_would_be_mixed_is_refused(load, database, small_blocks):
    with pytest.raises(DataError, match="-retention"):
        load(exported("autogen", "one_year"), table=None)
    with pytest.raises(DataError, match="-database"):
        load(exported("autogen").replace("# DML", "CREATE DATABASE other\n# DML"), table=None)
    assert database.sql("SHOW TABLES") == []
