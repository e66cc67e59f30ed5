import pytest
from prompt_toolkit.document import Document

from kalends_cli.shell.completion import CatalogNames, completions

KNOWN = CatalogNames(
    ["public", "billing"],
    {"meter": ["time", "site", "kWh total", "from"], "sites": ["site", "size", "s\x1b[2J"]},
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sel|", ["select"]),
        ("SELECT 1; SEL|", ["SELECT"]),
        ("SELECT * FROM |", ["meter", "sites"]),
        ("SELECT si| FROM meter", ["site", "sites"]),
        ("SELECT si|", ["site", "size", "sites"]),
        ("SELECT sites.s| FROM meter, sites", ["site", "size"]),
        ("SELECT m.kw| FROM meter m", ['"kWh total"']),
        ('SELECT "kWh t|', ['"kWh total"']),
        ("SELECT fro|", ['"from"', "from"]),
        ("use b|", ["billing"]),
        ("SET time|", ["time_zone"]),
        ("SELECT 'si|", []),
    ],
)
def test_what_is_offered_depends_on_where_the_cursor_is(text, expected):
    document = Document(text.replace("|", ""), text.index("|"))
    assert [found.text for found in completions(document, KNOWN)] == expected
