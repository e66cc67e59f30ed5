"""What the manual points to exists, and what a user can name is in the manual."""

import re
from dataclasses import fields
from typing import get_args

import pytest

from kalends import errors
from kalends_common.engine.signatures import SIGNATURES
from kalends_common.limits import Limits
from kalends_frontend import settings
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.functions import aggregates, scalar, windows
from kalends_frontend.sql.parser import parse
from kalends_frontend.system import tables
from tests.docs.pages import PAGES, ROOT

_PATH = re.compile(
    r"(benchmarks|cli|client|common|confignode|datanode|deploy|docs|frontend|kalends\w*|proto|tests)"
    r"/[\w./-]*"
)
_FOLDERS = [ROOT, *(package.parent for package in ROOT.glob("*/kalends*"))]
"""A path starts at the top of the tree, or at a package."""
_MADE_BY_THE_READER = {"deploy/secrets/"}


def words_in_code(*names):
    return {w for name in names for w in re.findall(r"[\w.]+", " ".join(PAGES[name].code_spans()))}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for link in page.links():
        if not re.match(r"https?://", link):
            path, _, anchor = link.partition("#")
            target = page.path.parent / path if path else page.path
            assert target.exists(), link
            assert not anchor or anchor in PAGES[target.name].anchors(), link


@pytest.mark.parametrize("name", PAGES)
def test_files_that_a_page_names_exist(name):
    spans = set(PAGES[name].code_spans()) - _MADE_BY_THE_READER
    paths = [span for span in spans if _PATH.fullmatch(span)]
    assert [path for path in paths if not any((f / path).exists() for f in _FOLDERS)] == []
    modules = re.findall(r"python -m (tests[\w.]+)", PAGES[name].text)
    assert [module for module in modules if not _can_be_run(module)] == []


def _can_be_run(module):
    path = ROOT / module.replace(".", "/")
    return path.with_suffix(".py").exists() or (path / "__main__.py").exists()


def test_the_readme_lists_every_page():
    listed = {link.removeprefix("docs/") for link in PAGES["README.md"].links()}
    assert set(PAGES) - listed == {"README.md"}


def test_the_reference_names_every_function_setting_and_error():
    callable_ = {*SIGNATURES, *scalar.FUNCTIONS, *scalar.SYNONYMS}
    callable_ |= {*aggregates.AGGREGATES, *windows.WINDOW_FUNCTIONS}
    assert {*callable_, *settings.NAMES, *errors.BY_CODE} - words_in_code("sql.md") == set()


def test_the_reference_shows_a_statement_of_every_kind():
    section = PAGES["sql.md"].text.partition("## Statements\n")[2].partition("\n## ")[0]
    table = "".join(re.findall(r"^\|.*", section, re.MULTILINE))
    shown = {type(parse(text, Limits())) for text in re.findall(r"`([^`]+)`", table)}
    assert shown == set(get_args(syntax.Statement))


def test_the_reference_gives_each_system_table_its_columns():
    rows = re.findall(r"^\| \[?`([a-z_]+\.\w+)`.*? \| (.*?) \|", PAGES["sql.md"].text, re.MULTILINE)
    listed = {table: re.findall(r"`(\w+)`", columns) for table, columns in rows}
    assert listed == {table: list(types) for table, (types, _) in tables.TABLES.items()}


def test_every_limit_is_listed_with_the_command():
    flags = {f"--{limit.name.replace('_', '-')}" for limit in fields(Limits)}
    assert flags - set(PAGES["command.md"].code_spans()) == set()
