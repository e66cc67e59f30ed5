"""Waits, through SQL, for a cluster's regions and nodes to be as an operator's next step needs."""

import time
from collections.abc import Sequence

import kalends

_POLL_S = 0.2
_REGIONS = "SELECT 'region ' || id::STRING || ' is ' || state FROM system.regions"


def wait_until_ready(db: kalends.Connection, patience_s: float) -> None:
    """Afterwards any one datanode may be stopped, if every database has three replicas."""
    _wait_for_no_rows(db, f"{_REGIONS} WHERE state <> 'ready'", [], patience_s)


def wait_until_whole(db: kalends.Connection, patience_s: float) -> None:
    down = "SELECT name || ' is down' FROM system.nodes WHERE state <> 'up'"
    _wait_for_no_rows(db, down, [], patience_s)
    wait_until_ready(db, patience_s)


def wait_until_vacated(db: kalends.Connection, name: str, patience_s: float) -> None:
    held = f"{_REGIONS} WHERE ',' || replicas || ',' LIKE $1"
    _wait_for_no_rows(db, held, [f"%,{name},%"], patience_s)


def wait_until_down(db: kalends.Connection, name: str, patience_s: float) -> None:
    up = "SELECT name || ' is up' FROM system.nodes WHERE name = $1 AND state = 'up'"
    _wait_for_no_rows(db, up, [name], patience_s)


def _wait_for_no_rows(
    db: kalends.Connection, query: str, parameters: Sequence[object], patience_s: float
) -> None:
    """Each row of the query names an obstacle."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            if not (obstacles := db.query(query, parameters).column(0).to_pylist()):
                return
        except kalends.UnavailableError as error:
            obstacles = [f"the cluster still says: {error.message.rstrip('.')}"]
        if time.monotonic() > deadline:
            raise kalends.UnavailableError(
                f"After {patience_s:g} s, {obstacles[0]}. Start any node that is down, look at "
                "system.regions, and run the command again."
            )
        time.sleep(_POLL_S)
