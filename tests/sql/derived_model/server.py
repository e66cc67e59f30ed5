"""The server that the model plays on: `kalends serve`, with its clock set back to `NOW_S`.

`python server.py SECONDS FILE ARGUMENTS...` is `kalends ARGUMENTS...`, with the wall clock so many
seconds ahead. Whenever FILE appears, it narrows the rule of reach named there, and deletes FILE.
"""

import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

_FLAGS = ("--slice-rows", "16")
"""So that a few dozen rows make a tree of states, and neighbours are searched for."""
_RULE_FILE = "rule"
_POLL_S = 0.1


@contextmanager
def running():
    """Starts a server in a folder of its own, and gives its `Standalone`."""
    from tests.cluster import harness, processes
    from tests.sql.derived_model.periods import NOW_S

    with tempfile.TemporaryDirectory() as folder:
        ahead_s, rule_file = NOW_S - int(time.time()), Path(folder, _RULE_FILE)
        command = [*processes.PYTHON, __file__, ahead_s, rule_file]
        with harness.Standalone(Path(folder), *_FLAGS, kalends=command) as server:
            yield server


def narrow(server, rule):
    """Has a server narrow the rule of that name and no other, or with an empty name none."""
    from tests.cluster.harness import wait_for

    rule_file = server.folder.with_name(_RULE_FILE)
    draft = rule_file.with_suffix(".draft")
    draft.write_text(rule)
    draft.rename(rule_file)
    wait_for(lambda: not rule_file.exists(), "the server to narrow a rule")


def _narrow_on_request(rule_file):
    sys.path.append(str(Path(__file__).parents[3]))
    from tests.sql.derived_model.narrowed_rules import RULES

    narrowed = ExitStack()
    while True:
        if rule_file.exists():
            narrowed.close()
            if name := rule_file.read_text():
                narrowed.enter_context(RULES[name].applied())
            rule_file.unlink()
        time.sleep(_POLL_S)


def _move_the_clock(ahead_s):
    """Moves the clock that Kalends reads. gRPC's deadlines need `time.time` to stay true."""
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + ahead_s * 10**9


if __name__ == "__main__":
    _move_the_clock(int(sys.argv.pop(1)))
    threading.Thread(target=_narrow_on_request, args=[Path(sys.argv.pop(1))], daemon=True).start()
    from kalends_cli.main import main

    main()
