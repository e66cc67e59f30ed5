"""The statements about users, as they are written."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from kalends_common.catalog.users import Right

if TYPE_CHECKING:
    from kalends_frontend.sql.syntax import Option


@dataclass(frozen=True)
class Password:
    at: int
    given: str | int = field(repr=False)
    """Its text, or the number of the parameter that holds it."""


@dataclass(frozen=True)
class CreateUser:
    name: str
    if_not_exists: bool
    password: Password | None


@dataclass(frozen=True)
class SetPassword:
    user: str
    password: Password


@dataclass(frozen=True)
class DropUser:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class CreateToken:
    user: str
    options: tuple["Option", ...]


@dataclass(frozen=True)
class DropToken:
    id: str = field(repr=False)
    """Or the whole token."""
    if_exists: bool


@dataclass(frozen=True)
class Grant:
    rights: Right
    database: str | None
    """None for `*`."""
    user: str
    is_revoke: bool


@dataclass(frozen=True)
class SetOwner:
    is_dynamic_table: bool
    """Otherwise `name` is a continuous query's."""
    name: str
    user: str


UserStatement: TypeAlias = (
    CreateUser | SetPassword | DropUser | CreateToken | DropToken | Grant | SetOwner
)
