"""The settings of one request. Every protocol passes them as text, which is parsed here."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from kalends.errors import SemanticError
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.calendar import Calendar, Precision, Zone, parse_duration
from kalends_common.catalog import names
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Database

_MAX_REQUEST_ID_LENGTH = 200
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


@dataclass(frozen=True)
class Switches:
    """The settings that turn optimisations off. No switch changes the rows that a query gives."""

    enable_expr_rewrites: bool = True
    enable_pruning: bool = True
    enable_aggregate_pushdown: bool = True
    enable_dynamic_filters: bool = True
    enable_finishing: bool = True


_SWITCHES = [switch.name for switch in fields(Switches)]
NAMES = ["time_zone", "request_id", "query_timeout", "dynamic_filter_wait", *_SWITCHES]
"""The name of every setting that a user can give."""


@dataclass(frozen=True)
class Settings:
    """The options that one request runs under, and the user that it runs as."""

    database: str = DEFAULT_DATABASE
    time_zone: Zone | None = None
    """The session's zone, or None to use the database's."""
    request_id: str | None = None
    """The id under which a retried write takes effect once, or None to make one up."""
    query_timeout_ms: int = 300_000
    """How long a SELECT, INSERT, DELETE or EXPLAIN may run. 0 means no limit."""
    dynamic_filter_wait_ms: int = 100
    """How long a scan waits for a join's dynamic filter before it starts unfiltered."""
    switches: Switches = Switches()
    principal: Principal = ANONYMOUS
    """The authenticated user. Only the server sets this, never a setting that a client sends."""

    def calendar(self, database: Database) -> Calendar:
        """Returns the calendar of the session's zone, at the database's precision."""
        return Calendar(self.time_zone or Zone.named(database.time_zone), database.precision)

    @classmethod
    def parse(
        cls, database: str, given: Mapping[str, str], principal: Principal = ANONYMOUS
    ) -> Self:
        """Parses settings such as `{"query_timeout": "30s"}`, whose names may be in any case."""
        values: dict[str, Any] = {"database": database or DEFAULT_DATABASE}
        switches: dict[str, bool] = {}
        for spelled, text in given.items():
            match name := spelled.lower():
                case "time_zone":
                    values[name] = Zone.named(text)
                case "request_id":
                    values[name] = _request_id(text)
                case "query_timeout" | "dynamic_filter_wait":
                    values[f"{name}_ms"] = _milliseconds(name, text)
                case _ if name in _SWITCHES:
                    switches[name] = _boolean(name, text)
                case _:
                    remedy = names.suggest(name, NAMES, f"Use one of {', '.join(NAMES)}.")
                    raise SemanticError(f"There is no setting {names.quote(spelled)}. {remedy}")
        return cls(**values, switches=Switches(**switches), principal=principal)


def _request_id(text: str) -> str:
    if not 1 <= len(text) <= _MAX_REQUEST_ID_LENGTH:
        raise SemanticError(f"Give request_id 1 to {_MAX_REQUEST_ID_LENGTH} characters.")
    return text


def _milliseconds(name: str, text: str) -> int:
    duration = parse_duration(text, Precision.MS)
    if not duration.is_fixed or duration.ticks < 0:
        raise SemanticError(f"{name} must be a fixed duration, not {text}. Use one such as 30s.")
    return duration.ticks


def _boolean(name: str, text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise SemanticError(f"{name} cannot be {text!r}. Use true or false.")
    return _BOOLEANS[text.lower()]
