"""Reads a statement, its parameters and its settings from an HTTP request."""

import codecs
import functools
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from starlette.datastructures import QueryParams

from kalends.errors import DataError, SemanticError
from kalends_common.access.principal import Principal
from kalends_frontend.settings import Settings
from kalends_frontend.sql.syntax import Parameter

_SHAPE = 'Send {"sql": "... $1 ...", "params": [...]}'
_DECODER = json.JSONDecoder(parse_float=Decimal)


class Options(NamedTuple):
    format: str
    escapes_formulas: bool
    settings: Settings


def options_of(query_string: bytes, principal: Principal) -> Options:
    format_, escapes_formulas, settings = _parsed(query_string)
    return Options(format_, escapes_formulas, replace(settings, principal=principal))


@functools.lru_cache(maxsize=128)
def _parsed(query_string: bytes) -> Options:
    given = dict(QueryParams(query_string))
    format_ = given.pop("format", "json").lower()
    if format_ not in ("json", "csv", "arrow"):
        raise SemanticError(f"There is no format {format_[:40]!r}. Use json, csv or arrow.")
    escape = given.pop("escape_formulas", "true").lower()
    if escape not in ("true", "false"):
        raise SemanticError(f"escape_formulas cannot be {escape[:40]!r}. Use true or false.")
    return Options(format_, escape == "true", _settings(given))


def _settings(given: Mapping[str, str]) -> Settings:
    settings = {"time_zone" if name == "tz" else name: value for name, value in given.items()}
    if "time_zone" in settings:
        # In a URL, the plus sign of an offset reads as a space.
        settings["time_zone"] = re.sub(r"^ (?=[0-9])", "+", settings["time_zone"])
    return Settings.parse(settings.pop("db", ""), settings)


def statement_of(body: bytes, content_type: str) -> tuple[str, list[Parameter]]:
    try:
        text = body.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise DataError(f"Byte {error.start + 1} of the body is not UTF-8. Send UTF-8.") from None
    if content_type.partition(";")[0].strip().lower() != "application/json":
        return text, []
    try:
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"The body is not JSON at line {error.lineno}, column {error.colno}. "
            f"{_SHAPE}, or bare SQL as text/plain."
        ) from None
    except (ValueError, InvalidOperation, RecursionError):
        raise DataError(f"The JSON has too long a number or too deep a list. {_SHAPE}.") from None
    match document:
        case {"sql": str(sql), **rest} if rest.keys() <= {"params"}:
            parameters = [] if rest.get("params") is None else rest["params"]
            if isinstance(parameters, list):
                return _text(sql), [_parameter(p, n) for n, p in enumerate(parameters, 1)]
    raise SemanticError(f"The JSON body is not a statement. {_SHAPE}, and settings in the URL.")


def _parameter(value: object, number: int) -> Parameter:
    if isinstance(value, str):
        return _text(value)
    if value is None or isinstance(value, bool | int | float | Decimal):
        return value
    raise DataError(f"${number} is a list or an object. Give a number, string, boolean or null.")


def _text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise DataError("A JSON string has half of a surrogate pair. Send whole ones.") from None
    return text
