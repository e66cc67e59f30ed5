"""Runs the command on a pseudo-terminal, to type at it and read its screen."""

import os
import select
import subprocess
import termios
from contextlib import suppress

from tests.cluster.harness import KALENDS, TIMEOUT_S, wait_for

# A session's leader gets the first terminal that it opens as its own, and so gets Ctrl-C.
_ON_TERMINAL = ["sh", "-c", 'terminal=$1; shift; exec "$@" <>"$terminal" >&0 2>&0', "sh"]
_PASTING_ON = "\x1b[?2004h"


class Terminal:
    def __init__(self, *arguments):
        self._screen, self._device = os.openpty()
        termios.tcsetwinsize(self._device, (40, 120))
        self._process = subprocess.Popen(
            [*_ON_TERMINAL, os.ttyname(self._device), *KALENDS, *map(str, arguments)],
            start_new_session=True,
            env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        )
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._screen)
        os.close(self._device)

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, text):
        """Reads the screen as far as the next `text`."""
        with suppress(AssertionError):
            wait_for(lambda: text.encode() in self._read(), repr(text))
        assert text.encode() in self._unread, self._unread
        assert b"Traceback" not in self._unread, self._unread
        self._unread = self._unread.partition(text.encode())[2]

    def expect_prompt(self):
        self.expect(_PASTING_ON)

    def wait(self):
        return self._process.wait(TIMEOUT_S)

    def _read(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._unread += os.read(self._screen, 1 << 16)
        return self._unread
