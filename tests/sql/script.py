"""Reads and plays the `.test` files in `cases/`.

A file is steps with blank lines between them. A step is a directive on one line, then its text:

    database                  options for CREATE DATABASE, if any
    set NAME VALUE            later requests carry the setting
    ok                        statements, each ending in `;` and a line end
    query [eventually]        a query, `----`, then rows with ` | ` between cells
    columns                   a query, `----`, then a name and a type on each line
    error CODE[|CODE] WORDS   a statement that fails so, with each word in its message
    warning WORDS             a statement that succeeds with such a warning
    save NAME                 a query; `${NAME}` then stands for its last cell
    stat NAME OP N            a query whose `stats` entry compares so
    write [STATUS WORDS] [precision=P] [file=F]     line protocol
    generate TABLE SITES START STEP_S COUNT         site k has kwh = k + 1, reading n has seq = n
    import FILE FLAGS         nothing, or `refused WORDS` for an import that exits 1 with each word

A cell in single quotes is a JSON string. Every query runs again with optimisations off.
"""

import operator
import re
import shlex
import uuid
from dataclasses import fields
from datetime import datetime

import pytest

from kalends import errors
from kalends_frontend.settings import Switches
from tests.cluster.harness import Database, run_kalends, wait_for

ALL_ON = [{}]
EACH_SWITCH = [{}, *({switch.name: "false"} for switch in fields(Switches))]
ALL_AT_ONCE = [{}, {switch.name: "false" for switch in fields(Switches)}]

_WORDS = {"NULL": None, "true": True, "false": False}


def steps(path):
    for block in re.finditer(r"(?:^.*\S.*\n?)+", text := path.read_text("utf-8"), re.MULTILINE):
        if lines := [line for line in block[0].splitlines() if not line.startswith("#")]:
            yield (
                text.count("\n", 0, block.start()) + 1,
                shlex.split(lines[0]),
                "\n".join(lines[1:]),
            )


def expected_cell(text):
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"-?\d+\.\d+", text):
        return pytest.approx(float(text), rel=1e-11)
    return text[1:-1] if text.startswith("'") else text


def assert_mentions(message, words):
    missing = [w for w in words if not re.search(rf"(?i)(?<!\w){re.escape(w)}(?!\w)", message)]
    assert not missing, message


class Script:
    def __init__(self, path, http, switches):
        self._path, self._switches, self._settings, self._saved = path, switches, {}, {}
        self._database = Database(http, f"case_{uuid.uuid4().hex[:12]}")

    def play(self):
        """The steps that failed, each with its line."""
        failures = []
        for line, (directive, *arguments), text in steps(self._path):
            text = re.sub(r"\$\{(\w+)\}", lambda found: self._saved[found[1]], text)
            try:
                getattr(self, f"_{directive}_step")(text, *arguments)
            except (AssertionError, errors.Error, pytest.fail.Exception) as failure:
                failures.append(f"{self._path.name}:{line}: {failure!r}")
        self._database.sql(f"DROP DATABASE {self._database.name}")
        return failures

    def _reply(self, sql, **settings):
        return self._database.reply(sql, **self._settings, **settings)

    def _database_step(self, options):
        Database(self._database.http).sql(f"CREATE DATABASE {self._database.name} {options}")

    def _set_step(self, _, name, value):
        self._settings[name] = value

    def _save_step(self, sql, name):
        self._saved[name] = str(self._reply(sql)["rows"][-1][-1])

    def _ok_step(self, text):
        for statement in text.split(";\n"):
            self._reply(statement)

    def _query_step(self, text, eventually=None):
        sql, _, table = text.partition("\n----")
        rows = [list(map(expected_cell, row.split(" | "))) for row in table.splitlines()[1:]]
        if eventually:
            wait_for(lambda: self._reply(sql)["rows"] == rows, f"the rows {rows}")
        for switch in self._switches:
            got = self._reply(sql, **switch)["rows"]
            assert got == rows, f"{switch or ''} gave {got}"

    def _columns_step(self, text):
        sql, _, table = text.partition("\n----\n")
        got = [f"{column['name']} | {column['type']}" for column in self._reply(sql)["columns"]]
        assert got == table.splitlines(), got

    def _error_step(self, sql, codes, *words):
        for switch in self._switches:
            with pytest.raises(errors.Error) as raised:
                self._reply(sql, **switch)
            assert raised.value.code in codes.split("|"), f"{raised.value.code}: {raised.value}"
            assert_mentions(raised.value.message, words)

    def _warning_step(self, sql, *words):
        warnings = self._reply(sql)["warnings"]
        assert warnings, "no warning"
        assert_mentions(" ".join(warnings), words)

    def _stat_step(self, sql, name, comparison, bound):
        value = self._reply(sql)["stats"][name]
        holds = {"=": operator.eq, "<=": operator.le, ">=": operator.ge}[comparison]
        assert holds(value, int(bound)), f"{name} is {value}"

    def _write_step(self, lines, *arguments):
        parameters = dict(each.split("=") for each in arguments if "=" in each)
        refusal = [each for each in arguments if "=" not in each]
        if file := parameters.pop("file", None):
            lines = (self._path.parent / file).read_bytes().decode()
        if not refusal:
            self._database.write(lines, **parameters)
            return
        with pytest.raises(errors.Error) as raised:
            self._database.write(lines, **parameters)
        assert raised.value.http_status == int(refusal[0])
        assert_mentions(raised.value.message, refusal[1:])

    def _import_step(self, refusal, file, *flags):
        place = ["--url", self._database.http, "--db", self._database.name]
        done = run_kalends("import", self._path.parent / file, *flags, *place)
        assert done.returncode == bool(refusal), done.stderr
        assert_mentions(done.stderr, refusal.split()[1:])

    def _generate_step(self, _, table, sites, start, step_s, count):
        start_s = int(datetime.fromisoformat(start).timestamp())
        lines = (
            f"{table},site=s{site:03} kwh={site + 1}i,seq={n}i {start_s + n * int(step_s)}"
            for site in range(int(sites))
            for n in range(int(count))
        )
        self._database.write("\n".join(lines), precision="s")
