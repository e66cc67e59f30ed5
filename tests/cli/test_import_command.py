import pytest

from tests.cli.pseudo_terminal import Terminal
from tests.cluster.harness import run_kalends


@pytest.fixture
def import_(standalone, database):
    def run(*arguments, url=f"http://{standalone.http}", stdin=""):
        return run_kalends("import", *arguments, "--url", url, "--db", database.name, stdin=stdin)

    return run


def test_the_flags_shape_a_table_read_from_stdin(import_, database):
    flags = ["--table", "t", "--time", "to (EET)", "--tags", "id", "--tz", "+02:00"]
    content = "from,to (EET),id,kwh,n\n2024-01-01,2024-01-02,7,1.5,1\n"
    done = import_("-", *flags, "--types", "kwh=decimal(12, 3),n=DOUBLE", stdin=content)
    assert done.returncode == 0, done.stderr
    assert "BIGINT TAG" in done.stdout
    assert database.sql("SELECT time, id, kwh FROM t") == [["2024-01-01T22:00:00Z", 7, "1.500"]]


def test_line_protocol_is_imported_by_a_grpc_address(import_, standalone, database):
    done = import_("-", "--precision", "s", url=standalone.grpc, stdin="m,site=a v=1i 60\n")
    assert done.returncode == 0, done.stderr
    assert database.sql("SELECT * FROM m") == [["1970-01-01T00:01:00Z", "a", 1]]


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["no-such-file.csv", "--table", "t"], 1, "no-such-file.csv"),
        (["-", "--table", "t"], 1, "Line 2"),
        (["-"], 2, "--table"),
        (["-", "--table", "t", "--types", "v=MONEY"], 2, "--types"),
    ],
)
def test_a_mistake_is_one_message_and_an_exit_status(arguments, status, complaint, import_):
    done = import_(*arguments, stdin="time,v\n2024-02-30,1\n")
    assert done.returncode == status
    assert complaint in done.stderr


def test_the_flags_settle_what_a_file_leaves_open(import_, database, tmp_path):
    path, bad = tmp_path / "load.csv", tmp_path / "bad"
    rows = ["01/02/2024;Łódź;1.234", "01/02/2024;Łódź;2.345", "02/02/2024;Łódź;NA", "Total;;"]
    path.write_text("\n".join(["a;b;c", "day;site;v", *rows]), "cp1250")
    flags = "--time-format %d/%m/%Y --decimal comma --null NA --header-line 2 --encoding cp1250"
    flags += " --on-duplicate last --skip-bad-rows --table t --bad-rows"
    done = import_(path, *flags.split(), bad)
    assert done.returncode == 0, done.stderr
    assert database.sql("SELECT * FROM t ORDER BY time") == [
        ["2024-02-01T00:00:00Z", "Łódź", 2345],
        ["2024-02-02T00:00:00Z", "Łódź", None],
    ]
    assert bad.read_text() == "day;site;v\nTotal;;\n"


def test_a_terminal_is_shown_the_progress_of_each_step(standalone, database, tmp_path):
    (tmp_path / "file").write_text("time,v\n2024-01-01,1\n")
    flags = ["--table", "t", "--url", standalone.http, "--db", database.name]
    with Terminal("import", tmp_path / "file", *flags) as terminal:
        for text in ("Reading", "%", "Checking", "Storing", "100%", "Read 1 row"):
            terminal.expect(text)
