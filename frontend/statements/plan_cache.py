"""Remembers parsed statements by their text, and plans by all that they were made from."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from frontend.planner.plan import Bucket, Query, operators
from frontend.request import Request
from frontend.sql.binder import Context, bind_select
from frontend.sql.syntax import Select, Statement
from frontend.statements.templates import Template, shape_of
from kalends.errors import Error

_MAX_ENTRIES = 512
_MAX_CHARACTERS = 8_192
_MAX_BUCKETS = 4_096

_Value = TypeVar("_Value")
_Optimise = Callable[[Query], Query]


class PlanCache:
    def __init__(self, parse: Callable[[str], Statement]) -> None:
        self._parse = parse
        self._parse_short = functools.lru_cache(_MAX_ENTRIES)(parse)
        self._plans = _Recent[tuple[Query, tuple[str, ...]]]()
        self._templates = _Recent[Template | None]()

    def statement(self, text: str) -> Statement:
        """A statement with parameters is parsed once, whatever their values."""
        return self._parse_short(text) if len(text) <= _MAX_CHARACTERS else self._parse(text)

    def plan(
        self, request: Request, context: Context, select: Select, optimise: _Optimise
    ) -> Query:
        # As text, since 1, 1.0 and True are equal in Python and give different plans.
        source = f"{request.parameters!r}{request.text}"
        if len(source) > _MAX_CHARACTERS:
            return optimise(bind_select(context, select))
        # With the principal, since binding is what checks its rights.
        switches, catalog = request.settings.switches, context.catalog
        session = (
            context.principal,
            context.database.id,
            context.calendar,
            catalog.version,
            switches,
        )
        with suppress(KeyError):
            query, warnings = self._plans[source, session]
            context.warnings.extend(warnings)
            return query
        if (shape := shape_of(context, select, switches)) is not None:
            with suppress(Error):  # Planning the whole says which mistake comes first.
                template = self._template((shape, session), context, select, optimise)
                if template and (completed := template.completed(context, select)):
                    return completed
        query = optimise(bind_select(context, select))
        # With several scans, a plan depends on how large their tables are now.
        if context.is_repeatable and len(context.scans) <= 1 and _is_small(query):
            self._plans[source, session] = query, tuple(context.warnings)
        return query

    def _template(
        self, key: Hashable, context: Context, select: Select, optimise: _Optimise
    ) -> Template | None:
        with suppress(KeyError):
            return self._templates[key]
        template = Template.of(context, select, optimise)
        self._templates[key] = template if template and _is_small(template.query) else None
        return template


class _Recent(Generic[_Value]):
    """The entries that were last used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Value] = OrderedDict()

    def __getitem__(self, key: Hashable) -> _Value:
        with self._lock:
            self._entries.move_to_end(key)
            return self._entries[key]

    def __setitem__(self, key: Hashable, value: _Value) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > _MAX_ENTRIES:
                self._entries.popitem(last=False)


def _is_small(query: Query) -> bool:
    buckets = (op.buckets for op in operators(query.plan) if isinstance(op, Bucket))
    return sum(map(len, buckets)) <= _MAX_BUCKETS
