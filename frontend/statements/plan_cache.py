"""Remembers parsed statements by their text, and plans by all that they were made from."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from frontend.planner.plan import Bucket, Query, operators
from frontend.request import Request
from frontend.sql.binder import Context, bind_select
from frontend.sql.syntax import Select, Statement

_MAX_ENTRIES = 512
_MAX_CHARACTERS = 8_192
_MAX_BUCKETS = 4_096


class PlanCache:
    def __init__(self, parse: Callable[[str], Statement]) -> None:
        self._parse = parse
        self._parse_short = functools.lru_cache(_MAX_ENTRIES)(parse)
        self._lock = threading.Lock()
        self._plans: OrderedDict[Hashable, tuple[Query, tuple[str, ...]]] = OrderedDict()

    def statement(self, text: str) -> Statement:
        """A statement with parameters is parsed once, whatever their values."""
        return self._parse_short(text) if len(text) <= _MAX_CHARACTERS else self._parse(text)

    def plan(
        self, request: Request, context: Context, select: Select, optimise: Callable[[Query], Query]
    ) -> Query:
        # As text, since 1, 1.0 and True are equal in Python and give different plans.
        source = f"{request.parameters!r}{request.text}"
        # With the principal, since binding is what checks its rights.
        session = (context.principal, context.database.id, context.calendar)
        key = (source, context.catalog.version, session, request.settings.switches)
        with self._lock:
            if key in self._plans:
                self._plans.move_to_end(key)
                query, warnings = self._plans[key]
                context.warnings.extend(warnings)
                return query
        query = optimise(bind_select(context, select))
        listed = sum(len(op.buckets) for op in operators(query.plan) if isinstance(op, Bucket))
        # With several scans, a plan depends on how large their tables are now.
        is_repeatable = context.is_repeatable and len(context.scans) <= 1
        if is_repeatable and len(source) <= _MAX_CHARACTERS and listed <= _MAX_BUCKETS:
            with self._lock:
                self._plans[key] = (query, tuple(context.warnings))
                if len(self._plans) > _MAX_ENTRIES:
                    self._plans.popitem(last=False)
        return query
