"""The clauses that many statements share: WITH options, IF EXISTS and IF NOT EXISTS."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from kalends.errors import AlreadyExistsError, NotFoundError, SemanticError
from kalends_common.calendar import Precision, parse_duration
from kalends_common.catalog import names
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.syntax import Option


def read_options(
    context: Context, options: Sequence[Option], readers: Mapping[str, Callable[[str], Any]]
) -> dict[str, Any]:
    """Returns the value of each option that is given, as its reader parses it from its text."""
    values: dict[str, Any] = {}
    for option in options:
        with context.at(option.at):
            if option.name not in readers:
                remedy = names.suggest(option.name, readers, f"Use {', '.join(readers)}.")
                raise SemanticError(f"There is no option {names.quote(option.name)}. {remedy}")
            if option.name in values:
                raise SemanticError(f"The option {option.name} is given twice. Remove one.")
            values[option.name] = readers[option.name](option.text)
    return values


def changelog_retention_ms(text: str) -> int | None:
    """Parses the value of the option `changelog_retention`. NULL gives None, for not set."""
    if text.upper() == "NULL":
        return None
    duration = parse_duration(text, Precision.MS)
    if not (duration.is_fixed and duration.is_positive):
        raise SemanticError(f"{text!r} is not a positive, fixed duration. Use one such as 30d.")
    return duration.ticks


def if_not_exists(is_given: bool) -> AbstractContextManager[None]:
    """Returns a context that ignores `AlreadyExistsError` if the statement says IF NOT EXISTS."""
    return suppress(AlreadyExistsError) if is_given else nullcontext()


def if_exists(is_given: bool) -> AbstractContextManager[None]:
    """Returns a context that ignores `NotFoundError` if the statement says IF EXISTS."""
    return suppress(NotFoundError) if is_given else nullcontext()
