"""The server that the model plays on: `kalends serve`, with its clock set back to `NOW_S`.

`python server.py SECONDS RULE ARGUMENTS...` is `kalends ARGUMENTS...`, with the wall clock so many
seconds ahead, and with the rule of reach of that name narrowed, if the name is not empty.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_FLAGS = ("--slice-rows", "16")
"""So that a few dozen rows make a tree of states, and neighbours are searched for."""


@contextmanager
def running(narrowed_rule=""):
    """Starts a server in a folder of its own, and gives its `Standalone`."""
    from tests.cluster import harness, processes
    from tests.sql.derived_model.periods import NOW_S

    command = [*processes.PYTHON, __file__, str(NOW_S - int(time.time())), narrowed_rule]
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.Standalone(Path(folder), *_FLAGS, kalends=command) as server,
    ):
        yield server


def _serve():
    ahead_ns, rule, true_ns = int(sys.argv.pop(1)) * 10**9, sys.argv.pop(1), time.time_ns
    # Kalends reads this one. gRPC makes its deadlines from `time.time`, which must stay true.
    time.time_ns = lambda: true_ns() + ahead_ns
    if rule:
        sys.path.append(str(Path(__file__).parents[3]))
        from tests.sql.derived_model.narrowed_rules import RULES

        RULES[rule].apply()
    from kalends_cli.main import main

    main()


if __name__ == "__main__":
    _serve()
