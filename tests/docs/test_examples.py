"""Every example in the manual runs and prints what its page shows, or is excused by name.

A page is followed from top to bottom on an empty node. What it takes for granted, such as a table
or a file, is made by the examples of the page of the same name in `given/`.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

from kalends_cli.commands.app import app
from tests.cluster.harness import Standalone
from tests.docs.not_run import NOT_RUN
from tests.docs.pages import PAGES, Example, Page
from tests.docs.reader import Reader, is_shown_as

GIVEN = {path.name: Page(path) for path in (Path(__file__).parent / "given").glob("*.md")}
PASSWORD = "the manual's administrator"
_OUTLIVES_ITS_PAGE = re.compile(
    r"\bkalends (serve|confignode|datanode|frontend|cluster|demo|tail)\b"
    r"|^(make|docker|pip|\.venv/\S+) |\.venv/bin/",
    re.MULTILINE,
)


def runnable(page):
    excused = NOT_RUN.get(page.name, {})
    return [each for each in page.examples() if not any(part in each.code for part in excused)]


@pytest.fixture(scope="module")
def open_node(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("open")) as node:
        yield node


@pytest.fixture(scope="module")
def node_with_users(tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    (folder / "password").write_text(PASSWORD)
    with Standalone(folder, "--admin-password-file", folder / "password") as node:
        yield node


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if runnable(page)])
def test_a_page_can_be_followed(name, request, tmp_path):
    examples = [*(GIVEN[name].examples() if name in GIVEN else []), *runnable(PAGES[name])]
    for each in examples:
        assert not _OUTLIVES_ITS_PAGE.search(each.code), f"List {each.place} in not_run.py."
    if any("CREATE USER" in each.code for each in examples):
        reader = Reader(request.getfixturevalue("node_with_users"), tmp_path, "admin", PASSWORD)
    else:
        reader = Reader(request.getfixturevalue("open_node"), tmp_path)
    try:
        for example in examples:
            reader.follow(example)
    finally:
        reader.clean_up()


def test_each_excuse_covers_one_block_and_each_given_has_its_page():
    assert {*NOT_RUN, *GIVEN} <= set(PAGES)
    for name, excuses in NOT_RUN.items():
        for part in excuses:
            covered = [each.place for each in PAGES[name].examples() if part in each.code]
            assert len(covered) == 1, f"{name}: {part!r} is in {covered}"


def test_every_command_and_flag_exists_even_where_it_is_not_run():
    lines = [
        (example.place, line)
        for page in PAGES.values()
        for example in page.examples()
        for line in re.findall(r"(?:^| )kalends ([a-z].*)", example.code.replace("\\\n", ""), re.M)
    ]
    assert len(lines) > 20
    for place, line in lines:
        words = shlex.split(line.partition(" | ")[0], comments=True)
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            assert words[0] in command.commands, f"{place}: kalends {line}"
            command = command.commands[words.pop(0)]
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags, f"{place}: {line}"


@pytest.mark.parametrize(
    ("language", "code", "output"),
    [
        ("sql", "SELECT 1; SELECT * FROM missing", None),
        ("sql", "SELECT 41 AS n", "n\n─\n42\n(1 row)"),
        ("sh", "false | cat\ntrue", None),
        ("sh", "curl localhost:8086/sql -d 'SELEKT 1'", None),
        ("python", "import missing", None),
        ("bash", "true", None),
        ("", "SELECT 1", None),
    ],
)
def test_a_wrong_example_fails(language, code, output, open_node, tmp_path):
    reader = Reader(open_node, tmp_path)
    with pytest.raises(AssertionError, match=r"page\.md:1"):
        reader.follow(Example("page.md:1", language, code, output))
    reader.clean_up()


def test_an_ellipsis_stands_for_part_of_a_line_and_never_for_a_row():
    assert is_shown_as("a  1  c7-1\nb  2  c7-2\n", "a 1 …\nb 2 …")
    assert not is_shown_as("a  1  c7-1\nb  2  c7-2\n", "a 1 …")
    assert not is_shown_as("a  10\n", "a 1")
