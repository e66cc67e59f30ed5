"""Someone who follows a page: SQL goes into one open shell, and the rest into a terminal."""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import kalends
from kalends.login import Login
from kalends_cli.addresses import Address
from kalends_cli.client import connections, script
from kalends_cli.client.session import ClientSession
from kalends_cli.terminal.results import ResultPrinter
from tests.cluster.harness import TIMEOUT_S
from tests.docs.pages import ROOT, Example
from tests.programs import program

_PROGRAMS = re.compile(r"^(?:curl|psql|openssl)\b", re.MULTILINE)
_DEFAULT_PORTS = re.compile(r"\b(?:8086|8087|5433)\b")
# So that a refusal fails the example, as it would stop a person.
_CURLRC = 'fail-with-body\nsilent\nshow-error\nnoproxy = "*"\n'


class Reader:
    """Works in a folder that has only `docs/`, and on the node's ports in place of the defaults."""

    def __init__(self, node, folder: Path, user=None, password=None):
        self._folder = folder
        (folder / "docs").symlink_to(ROOT / "docs")
        (folder / ".curlrc").write_text(_CURLRC)
        ports = (address.rpartition(":")[2] for address in (node.http, node.grpc, node.pg))
        self._ports = dict(zip(("8086", "8087", "5433"), ports, strict=True))
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "KALENDS_URL": node.http,
        } | ({"KALENDS_USER": user, "KALENDS_PASSWORD": password} if user else {})
        address, login = Address.parse(node.http), Login(user, password)
        self._shell = ClientSession(
            lambda db: connections.connect(address, db, None, login), "public"
        )

    def follow(self, example: Example):
        """Fails unless the example succeeds, and prints any output that the page shows."""
        code = _DEFAULT_PORTS.sub(lambda port: self._ports[port[0]], example.code)
        match example.language:
            case "sql":
                succeeded, printed = self._type(example.code)
            case "sh":
                for name in _PROGRAMS.findall(code):
                    program(name)
                succeeded, printed = self._run("bash", "-euo", "pipefail", "-c", code)
            case "python":
                succeeded, printed = self._run(sys.executable, "-c", code)
            case other:
                succeeded, printed = False, f"No one reads {other!r}. List it in not_run.py."
        story = f"{example.place}\n{example.code}\nprinted:\n{printed}"
        assert succeeded, story
        if example.output is not None:
            assert is_shown_as(printed, example.output), f"{story}\nand not:\n{example.output}"

    def clean_up(self):
        """Leaves the node as it was new, but for its users."""
        self._shell.close()
        self._shell.database = "public"
        for name in set(self._names("SHOW DATABASES")) - {"public"}:
            self._shell.query(f'DROP DATABASE "{name}"')
        for listing, kind in (("CQS", "CQ"), ("DYNAMIC TABLES", "DYNAMIC TABLE")):
            for name in self._names(f"SHOW {listing}"):
                self._shell.query(f'DROP {kind} "{name}"')
        for name in self._names("SHOW TABLES"):
            self._shell.query(f'DROP TABLE "{name}"')
        self._shell.close()

    def _names(self, listing):
        return self._shell.query(listing)["name"].to_pylist()

    def _type(self, text):
        """The command's own session and printer, without a new process for each block."""
        with io.StringIO() as screen, redirect_stdout(screen), redirect_stderr(screen):
            try:
                for statement in script.split(text):
                    ResultPrinter("table").show(self._shell.run(statement))
            except kalends.Error as error:
                return False, f"{screen.getvalue()}{error.code}: {error.message}"
            return True, screen.getvalue()

    def _run(self, *command):
        done = subprocess.run(
            command,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            cwd=self._folder,
            env=self._environment,
            timeout=2 * TIMEOUT_S,
        )
        return done.returncode == 0, done.stdout


def is_shown_as(printed: str, shown: str) -> bool:
    """Word for word, however a page pads or wraps them. Rules may differ in length."""

    def words(text):
        return re.sub(r"([,:{])", r"\1 ", re.sub(r"─+", "─", text)).split()

    pattern = r"\s+".join(".*".join(map(re.escape, word.split("…"))) for word in words(shown))
    lines = (" ".join(words(line)) for line in printed.strip().splitlines())
    return re.fullmatch(pattern, "\n".join(lines)) is not None
