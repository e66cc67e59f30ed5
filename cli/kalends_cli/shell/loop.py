"""Reads statements at a prompt and runs them. An error or Ctrl-C ends only the statement."""

import signal
import time
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.filters import is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

import kalends
from kalends_cli.client import script
from kalends_cli.client.session import ClientSession
from kalends_cli.shell.completion import SqlCompleter
from kalends_cli.shell.history import open_history
from kalends_cli.terminal import display
from kalends_cli.terminal.results import ResultPrinter

_HELP = """\
End a statement with ; and Enter. Tab completes, Up and Ctrl-R recall, and Ctrl-C cancels.

  USE name;  SET name = value;   hold for the session
  \\l  \\dt  \\d TABLE              list the databases, the tables, a table's columns
  \\format table|csv|json         how rows are shown
  \\timing                        turns the timing off, or on again
  \\q, exit or Ctrl-D             leaves"""
_COMMAND_ALIASES = {"help": "\\?", "exit": "\\q", "quit": "\\q"}


class Shell:
    """The interactive prompt, which runs SQL in a session and has a few backslash commands."""

    def __init__(
        self, session: ClientSession, printer: ResultPrinter, history: Path | None
    ) -> None:
        self._session, self._printer, self._is_timed = session, printer, True
        self._completer = SqlCompleter(session)
        keys = KeyBindings()
        keys.add("enter", filter=~is_searching)(_on_enter)
        self._prompt: PromptSession[str] = PromptSession(
            multiline=True,
            prompt_continuation=lambda width, *_: "... ".rjust(width),
            history=open_history(history),
            completer=ThreadedCompleter(self._completer),
            complete_while_typing=False,
            key_bindings=keys,
        )

    def run(self) -> None:
        """Reads and runs statements until the user leaves."""
        self._session.query("SHOW TABLES")  # A wrong address or database is reported at once.
        display.say("End a statement with a semicolon. Type help for more, or exit.", "dim")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(EOFError):
            while True:
                with suppress(KeyboardInterrupt):
                    self._read_and_run()

    def _read_and_run(self) -> None:
        text = self._prompt.prompt(f"{display.printable(self._session.database)}> ")
        self._completer.forget()
        try:
            command = _as_command(text)
            for statement in script.split(self._run_command(command) if command else text):
                self._execute(statement)
        except kalends.Error as error:
            display.complain(error.code, error.message)
        except KeyboardInterrupt:
            self._session.close()
            display.complain("\nCancelled", "A change that had begun may still take effect.")

    def _execute(self, statement: script.ScriptStatement) -> None:
        started_s = time.perf_counter()
        self._printer.show(self._session.run(statement))
        if self._is_timed:
            display.say(f"Time: {1_000 * (time.perf_counter() - started_s):,.1f} ms", "dim")

    def _run_command(self, command: list[str]) -> str:
        """Carries out a backslash command, and returns the SQL that it stands for, if any."""
        match command:
            case ["\\l"]:
                return "SHOW DATABASES"
            case ["\\d" | "\\dt"]:
                return "SHOW TABLES"
            case ["\\d", table]:
                return f"DESCRIBE {table}"
            case ["\\format", "table" | "csv" | "json" as style]:
                self._printer.style = style
            case ["\\timing"]:
                self._is_timed = not self._is_timed
                display.say(f"Timing is {'on' if self._is_timed else 'off'}.")
            case ["\\q"]:
                raise EOFError
            case _:
                display.say(_HELP)
        return ""


def _as_command(text: str) -> list[str]:
    """Returns the name and argument of one of the shell's own commands, or nothing for SQL."""
    text = text.strip().removesuffix(";")
    text = _COMMAND_ALIASES.get(text.lower(), text)
    return text.split(maxsplit=1) if text.startswith("\\") else []


def _on_enter(event: KeyPressEvent) -> None:
    """Accepts a completion, or submits a finished statement, or else starts a new line."""
    buffer = event.current_buffer
    if buffer.complete_state and buffer.complete_state.current_completion:
        buffer.complete_state = None
    elif _as_command(buffer.text) or script.is_complete(buffer.text):
        buffer.validate_and_handle()
    else:
        buffer.newline()
