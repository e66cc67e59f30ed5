import pytest

from kalends_cli.client.script import ScriptStatement, is_complete, split


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 'a;b', 'it''s; here'",
        'SELECT "a;b", `c;d` FROM t',
        "SELECT 1 -- it's; a comment\n + 2",
        "SELECT /* ; ' */ 1",
        "SELECT '--', '/*'",
        "SELECT begin FROM t",
        "CREATE TABLE t (begin TIMESTAMP)",
        "CREATE CQ q BEGIN SELECT sum(v) INTO u FROM t GROUP BY(1h); END",
        "create continuous query q begin select case when t.end then begin end into u from t; end",
    ],
)
def test_a_statement_is_cut_only_at_its_own_semicolon(statement):
    assert [found.text for found in split(f"{statement}; {statement}")] == [statement] * 2


def test_comments_and_empty_statements_are_dropped_and_lines_are_kept():
    script = "-- first\n;;\nSELECT 1;\n\n/* a\nb */ SELECT\n2; -- last"
    assert list(split(script)) == [ScriptStatement(3, "SELECT 1"), ScriptStatement(6, "SELECT\n2")]


def test_an_open_string_goes_to_the_server_whole():
    assert [found.text for found in split("SELECT 1; SELECT 'a; b")] == ["SELECT 1", "SELECT 'a; b"]


def test_text_is_complete_once_no_statement_string_or_comment_is_open():
    for text in ("", "SELECT 1;", "SELECT 1; -- done", "-- only this", "SELECT ';';\n"):
        assert is_complete(text), text
    for text in (
        "SELECT 1",
        "SELECT 1; SELECT",
        "SELECT ';",
        "SELECT 1; /* ;",
        "CREATE CQ q BEGIN ;",
    ):
        assert not is_complete(text), text
