"""The operators, casts and functions of catalog queries. A NULL argument gives NULL."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import NotFoundError, OutOfRangeError
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, Type
from kalends_common.cluster.member import VERSION
from kalends_common.engine.patterns import BACKSLASH, similar_to_regex, with_backslashes
from kalends_frontend.api.postgres.catalog.tables import CLASS_OID, TABLES
from kalends_frontend.api.postgres.catalog.values import (
    NamedOid,
    as_list,
    as_text,
    as_truth,
    check_size,
)
from kalends_frontend.api.postgres.catalog.view import View
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.api.postgres.variables import SERVER_VERSION
from kalends_frontend.sql.parser.base import RESERVED

_PLAIN_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_NAME_PART = re.compile(r'"((?:[^"]|"")*+)"|([^."\s]+)')
_CATALOG_OIDS = {name: 1 + n for n, name in enumerate(TABLES)} | {"pg_catalog.pg_class": CLASS_OID}


class Function(NamedTuple):
    type: Type
    compute: Callable[..., Any]
    """Takes the view, then the arguments."""
    takes_null: bool = False


def quote_ident(name: str) -> str:
    is_plain = _PLAIN_NAME.fullmatch(name) and name.upper() not in RESERVED
    return name if is_plain else names.quote(name)


def _pure(type_: Type, compute: Callable[..., Any]) -> Function:
    return Function(type_, lambda _, *arguments: compute(*arguments))


def _of_texts(type_: Type, compute: Callable[..., Any]) -> Function:
    return Function(type_, lambda _, *arguments: compute(*map(as_text, arguments)))


def _always(type_: Type, value: Any) -> Function:
    return Function(type_, lambda *_: value)


def _arithmetic(compute: Callable[..., Any]) -> Function:
    return _pure(
        BIGINT, lambda *numbers: _whole(compute(*map(operator.index, map(_read, numbers))))
    )


def _read(number: Any) -> Any:
    return int(number) if isinstance(number, str) else number


def _whole(number: Any) -> int:
    if not -(2**63) <= (whole := round(_read(number))) < 2**63:
        raise OutOfRangeError("A number does not fit in 64 bits. Use a smaller one.")
    return int(whole)


def _quotient(above: int, below: int) -> int:
    return abs(above) // abs(below) * (1 if (above < 0) == (below < 0) else -1)


def _matching(
    kernel: Any, translate: Callable[..., str], *, ignore_case: bool = False, wanted: bool = True
) -> Function:
    """With Arrow's RE2, which no pattern can keep busy."""

    def matches(text: str, pattern: str, escape: str = BACKSLASH) -> bool:
        found = kernel(pa.scalar(text), translate(pattern, escape), ignore_case=ignore_case)
        return found.as_py() is wanted

    return _of_texts(BOOLEAN, matches)


def _anywhere(regex: str, _escape: str) -> str:
    return f"(?s){regex}"


def _similar(pattern: str, escape: str) -> str:
    return f"(?s)^(?:{similar_to_regex(pattern, escape)})$"


def _replace(text: str, old: str, new: str) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new) if old else text


def _joined(elements: Any, mark: str) -> str:
    texts = [as_text(each) for each in as_list(elements) if each is not None]
    check_size(len(texts) * len(mark))
    return mark.join(texts)


def _substring(text: str, start: int, length: int | None = None) -> str:
    return text[max(start - 1, 0) : None if length is None else max(start - 1 + length, 0)]


def _element(elements: Any, position: int) -> Any:
    return next(iter(as_list(elements)[position - 1 : position]), None) if position > 0 else None


def _array(_: View, *elements: Any) -> list[Any]:
    if any(isinstance(each, list) for each in elements):
        raise ValueError
    return list(elements)


def _parse_ident(text: str) -> list[str]:
    return [quoted.replace('""', '"') or bare.lower() for quoted, bare in _NAME_PART.findall(text)]


def _current_schemas(view: View, implicit: object) -> list[str]:
    if as_truth(implicit):
        return ["pg_catalog", view.database.name]
    return [view.database.name]


def _current_setting(view: View, name: str, may_be_missing: bool = False) -> str | None:
    if name.lower() not in view.variables and not may_be_missing:
        raise NotFoundError(f"There is no setting {name[:60]!r}. pg_settings lists them.")
    return view.variables.get(name.lower())


def _format_type(_: View, oid: Any, modifier: int | None = None) -> str | None:
    if oid is None:
        return None
    if element := wire_types.BY_ARRAY_OID.get(int(oid)):
        return element.sql_name + "[]"
    wire = wire_types.BY_OID.get(int(oid))
    return wire_types.spelled(wire, modifier or -1) if wire else "???"


def _find_type(view: View, given: Any) -> NamedOid | None:
    if isinstance(given, int) or given.isdigit():
        return NamedOid(int(given), _format_type(view, given) or "")
    name = given.lower().removeprefix("pg_catalog.").strip('"')
    found = (wire for wire in wire_types.ALL if name in (wire.name, wire.sql_name))
    return next((NamedOid(wire.oid, wire.sql_name) for wire in found), None)


def _find_table(view: View, given: Any) -> NamedOid | None:
    if isinstance(given, int) or given.isdigit():
        oid = int(given)
    else:
        *schema, name = _parse_ident(given)
        if own := _CATALOG_OIDS.get(".".join((*(schema or ["pg_catalog"]), name))):
            return NamedOid(own, name)
        wanted = (schema[-1] if schema else view.database.name, name)
        found = (oid for oid, t in view.relations.items() if (t.database, t.name) == wanted)
        if not (oid := next(found, 0)):
            return None
    if (table := view.relations.get(oid)) is None:
        return NamedOid(oid, str(oid))
    schema = [] if table.database == view.database.name else [table.database]
    return NamedOid(oid, ".".join(map(quote_ident, (*schema, table.name))))


def _find_schema(view: View, given: Any) -> NamedOid | None:
    found = (pair for pair in view.schemas.items() if given in pair)
    return next((NamedOid(oid, quote_ident(name)) for name, oid in found), None)


def _required(what: str, find: Callable[[View, Any], NamedOid | None]) -> Function:
    def cast(view: View, given: Any) -> NamedOid:
        if (found := find(view, given)) is None:
            raise NotFoundError(f"There is no {what} {as_text(given)[:60]!r}. Check the name.")
        return found

    return Function(STRING, cast)


def _is_visible(view: View, oid: Any) -> bool | None:
    table = view.relations.get(int(oid))
    return None if table is None else table.database == view.database.name


def _column_comment(view: View, oid: Any, number: int) -> str | None:
    table = view.relations.get(int(oid))
    column = _element(list(table.visible.values()), number) if table else None
    return column and column.kind


def _each(listed: str, function: Function) -> dict[str, Function]:
    return dict.fromkeys(listed.split(), function)


_USER = Function(STRING, lambda view: view.user)
_DATABASE = Function(STRING, lambda view: view.database.name)

WITHOUT_BRACKETS = {
    **_each("user current_user session_user current_role", _USER),
    **_each("current_schema current_catalog", _DATABASE),
}

OF_THE_SESSION = {
    **WITHOUT_BRACKETS,
    "version": _always(STRING, f"PostgreSQL {SERVER_VERSION} (Kalends {VERSION})"),
    "current_database": _DATABASE,
    "current_schemas": Function(STRING, _current_schemas),
    "current_setting": Function(STRING, _current_setting),
    "to_regclass": Function(STRING, _find_table),
    "to_regtype": Function(STRING, _find_type),
}
"""A query without tables that calls one of these is the catalog's."""

FUNCTIONS = {
    **OF_THE_SESSION,
    "+": _arithmetic(lambda *terms: sum(terms)),
    "-": _arithmetic(lambda first, second=None: -first if second is None else first - second),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_quotient),
    "%": _arithmetic(lambda above, below: above - below * _quotient(above, below)),
    "&": _arithmetic(operator.and_),
    "||": _of_texts(STRING, operator.add),
    "~": _matching(pc.match_substring_regex, _anywhere),
    "!~": _matching(pc.match_substring_regex, _anywhere, wanted=False),
    "~*": _matching(pc.match_substring_regex, _anywhere, ignore_case=True),
    "!~*": _matching(pc.match_substring_regex, _anywhere, ignore_case=True, wanted=False),
    "like": _matching(pc.match_like, with_backslashes),
    "ilike": _matching(pc.match_like, with_backslashes, ignore_case=True),
    "similar to": _matching(pc.match_substring_regex, _similar),
    "lower": _of_texts(STRING, str.lower),
    "upper": _of_texts(STRING, str.upper),
    "length": _of_texts(BIGINT, len),
    "replace": _of_texts(STRING, _replace),
    **_each("trim btrim", _of_texts(STRING, lambda text, characters=" ": text.strip(characters))),
    **_each("substring substr", _pure(STRING, _substring)),
    "quote_ident": _of_texts(STRING, quote_ident),
    "parse_ident": _of_texts(STRING, _parse_ident),
    "[]": _pure(STRING, _element),
    "array": Function(STRING, _array, takes_null=True),
    **_each("array_length array_upper", _pure(BIGINT, lambda a, _: len(as_list(a)) or None)),
    "array_lower": _pure(BIGINT, lambda elements, _: 1 if as_list(elements) else None),
    "string_to_array": _of_texts(STRING, lambda text, mark: text.split(mark) if text else []),
    "array_to_string": _pure(STRING, _joined),
    "format_type": Function(STRING, _format_type, takes_null=True),
    "pg_backend_pid": Function(BIGINT, lambda view: view.backend_id),
    "pg_get_userbyid": Function(STRING, lambda view, _: view.user),
    "pg_table_is_visible": Function(BOOLEAN, _is_visible),
    "pg_type_is_visible": _always(BOOLEAN, True),
    "pg_is_in_recovery": _always(BOOLEAN, False),
    "pg_my_temp_schema": _always(BIGINT, 0),
    "pg_is_other_temp_schema": _always(BOOLEAN, False),
    **_each("pg_encoding_to_char pg_client_encoding", _always(STRING, "UTF8")),
    "pg_get_expr": _pure(STRING, lambda text, *_: text),
    "col_description": Function(STRING, _column_comment),
    # The catalog holds only what the user may read.
    **{
        f"has_{what}_privilege": _pure(BOOLEAN, lambda *given: _is_reading(given[-1]))
        for what in ("database", "schema", "table", "column", "any_column")
    },
    # Kalends has no such thing, or does not know it here.
    **_each("obj_description shobj_description pg_size_pretty", _always(STRING, None)),
    **_each("pg_tablespace_location pg_advisory_unlock_all", _always(STRING, None)),
    **_each("pg_get_serial_sequence pg_get_viewdef pg_get_partkeydef", _always(STRING, None)),
    **_each(
        "pg_table_size pg_relation_size pg_total_relation_size pg_database_size",
        _always(BIGINT, None),
    ),
}


def _is_reading(privileges: str) -> bool:
    return any(each in privileges.upper() for each in ("SELECT", "USAGE", "CONNECT"))


CASTS = {
    **_each("text varchar name char character bpchar", _pure(STRING, as_text)),
    **_each("int integer smallint bigint int2 int4 int8 oid", _pure(BIGINT, _whole)),
    **_each("float float4 float8 real double", _pure(DOUBLE, float)),
    **_each("bool boolean", _pure(BOOLEAN, as_truth)),
    "regclass": _required("table", _find_table),
    "regtype": _required("type", _find_type),
    "regnamespace": _required("schema", _find_schema),
    "regproc": _of_texts(STRING, lambda name: name.removeprefix("pg_catalog.")),
    "[]": _pure(STRING, as_list),
}
