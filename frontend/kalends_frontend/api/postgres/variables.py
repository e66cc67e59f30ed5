"""What SET changes and SHOW shows: Kalends's settings, and those of PostgreSQL that drivers use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from kalends_common.calendar import Zone
from kalends_common.cluster.member import VERSION
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.protocol.parameters import TRUTHS
from kalends_frontend.settings import NAMES, Settings

SERVER_VERSION = "15.0"

_MAX_VALUE_CHARACTERS = 1_000
_ALIASES = {"timezone": "time_zone", "statement_timeout": "query_timeout"}

# Variables that cannot change: the value, and a pattern for the spellings that SET accepts for it.
_FIXED = {
    "server_version": (f"{SERVER_VERSION} (Kalends {VERSION})", ""),
    "server_version_num": ("150000", ""),
    "server_encoding": ("UTF8", ""),
    "client_encoding": ("UTF8", r"'?(utf-?8|unicode|sql_ascii)'?"),
    "datestyle": ("ISO, MDY", r"iso(, *(mdy|dmy|ymd))?"),
    "intervalstyle": ("postgres", r"\w+"),
    "integer_datetimes": ("on", ""),
    "standard_conforming_strings": ("on", r"on|true"),
    "transaction_isolation": ("read committed", r"read (un)?committed"),
    "default_transaction_isolation": ("read committed", r"read (un)?committed"),
    "max_identifier_length": ("255", ""),
    "max_index_keys": ("32", ""),
    "in_hot_standby": ("off", ""),
    "default_table_access_method": ("kalends", ""),
    "default_tablespace": ("", ""),
    "lc_collate": ("C", ""),
    "lc_ctype": ("C", ""),
}
# Variables that take any value, with their defaults.
_FREE = {
    "application_name": "",
    "default_transaction_read_only": "off",
    "client_min_messages": "notice",
    # These are about what Kalends does not have, so every value of them holds.
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "synchronous_commit": "on",
    "jit": "off",
}
_DERIVED = ("search_path", "transaction_read_only", "session_authorization", *_ALIASES)
KNOWN = frozenset((*_FIXED, *_FREE, *_DERIVED, *NAMES))

REPORTED = (
    "server_version",
    "server_encoding",
    "client_encoding",
    "DateStyle",
    "IntervalStyle",
    "TimeZone",
    "integer_datetimes",
    "standard_conforming_strings",
    "application_name",
    "default_transaction_read_only",
    "in_hot_standby",
    "session_authorization",
)
"""The variables that the client is told of when it connects, and whenever one changes."""

_POSIX_OFFSET = re.compile(r"(?:GMT|UTC|<[^>]*>)([+-])([\d:]+)", re.IGNORECASE)


@dataclass(frozen=True)
class SessionVariables:
    """The variables that a session has given a value. The rest have their defaults."""

    given: Mapping[str, str] = field(default_factory=dict)

    def setting(self, spelled: str, value: str) -> Self:
        """Returns a copy with one variable set, or raises if the name or the value is not valid.

        `spelled` is the variable's name as the client wrote it, in any case and perhaps an alias.
        """
        name = _ALIASES.get(spelled.lower(), spelled.lower())
        if len(value) > _MAX_VALUE_CHARACTERS:
            raise _refusal(spelled, value, f"Use at most {_MAX_VALUE_CHARACTERS:,} characters")
        if name in _FIXED:
            fixed, spellings = _FIXED[name]
            if not (value and re.fullmatch(spellings, value, re.IGNORECASE)):
                raise _refusal(spelled, value, f"It is always {fixed}")
            return self
        if name == "default_transaction_read_only":
            if value.lower() not in TRUTHS:
                raise _refusal(spelled, value, "Use on or off")
            value = "on" if TRUTHS[value.lower()] else "off"
        elif name not in _FREE:
            value = _in_our_terms(name, value)
            Settings.parse("", {name: value})
        return replace(self, given={**self.given, name: value})

    def resetting(self, spelled: str, initial: "SessionVariables") -> Self:
        """Returns a copy in which the variable named `spelled` is as it is in `initial`."""
        name = _ALIASES.get(spelled.lower(), spelled.lower())
        if name not in KNOWN:
            Settings.parse("", {name: ""})  # refuses it, and suggests another
        kept = {other: value for other, value in self.given.items() if other != name}
        return replace(self, given=kept | {n: v for n, v in initial.given.items() if n == name})

    def without_request_id(self) -> Self:
        """Returns a copy without `request_id`, which holds for one write only."""
        return replace(self, given={n: v for n, v in self.given.items() if n != "request_id"})

    @property
    def is_read_only(self) -> bool:
        return self.given.get("default_transaction_read_only") == "on"

    @property
    def wants_warnings(self) -> bool:
        return self.given.get("client_min_messages", "").lower() != "error"

    def settings(self, database: str) -> Settings:
        """Returns those of the variables that are settings of Kalends, parsed."""
        return Settings.parse(database, {n: v for n, v in self.given.items() if n in NAMES})

    def shown(self, default_zone: str) -> dict[str, str]:
        """Returns the value of each variable, by its name in lower case.

        `default_zone` is the time zone to show if the session has set none.
        """
        settings = self.settings("")
        zone = (settings.time_zone or Zone.named(default_zone)).name
        switches = vars(settings.switches)
        return {
            **{name: value for name, (value, _) in _FIXED.items()},
            **{name: self.given.get(name, default) for name, default in _FREE.items()},
            **{name: "on" if is_on else "off" for name, is_on in switches.items()},
            **dict.fromkeys(
                ("query_timeout", "statement_timeout"), f"{settings.query_timeout_ms}ms"
            ),
            "dynamic_filter_wait": f"{settings.dynamic_filter_wait_ms}ms",
            "request_id": settings.request_id or "",
            "time_zone": zone,
            "timezone": f"<{zone}>{_other_sign(zone[0])}{zone[1:]}" if zone[0] in "+-" else zone,
        }


def _in_our_terms(name: str, value: str) -> str:
    """Rewrites PostgreSQL's spelling of a zone or a timeout as Kalends spells it."""
    if name == "time_zone" and (posix := _POSIX_OFFSET.fullmatch(value)):
        return _other_sign(posix[1]) + posix[2]
    if name == "query_timeout":
        return f"{value}ms" if value.isdigit() else value.replace(" ", "").replace("min", "m")
    return value


def _other_sign(sign: str) -> str:
    """Flips the sign of a UTC offset, since POSIX writes the zone `+02` as `UTC-2`."""
    return "-" if sign == "+" else "+"


def _refusal(name: str, value: str, remedy: str) -> PgError:
    return PgError(SqlState.BAD_SETTING, f"{name} cannot be {value[:40]!r}. {remedy}.")
