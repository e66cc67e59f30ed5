"""A SELECT over the catalog as a function that gives its rows."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from kalends.errors import LimitError, NotFoundError, SemanticError
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, NULL, STRING, Type
from kalends_frontend.api.postgres.catalog import tables, values
from kalends_frontend.api.postgres.catalog.expressions import (
    ANY_NAME,
    UNSUITABLE,
    Column,
    Row,
    Rows,
    Run,
    Scope,
    Value,
    common_type,
    constant,
    type_of,
)
from kalends_frontend.api.postgres.catalog.functions import CASTS
from kalends_frontend.api.postgres.catalog.groups import Groups, SortKey, in_order
from kalends_frontend.api.postgres.catalog.joins import Condition, Join, Source
from kalends_frontend.api.postgres.catalog.view import View
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.result import ResultColumn
from kalends_frontend.sql import syntax
from kalends_frontend.sql.locations import with_location
from kalends_frontend.sql.parser.base import RESERVED
from kalends_frontend.sql.syntax import (
    Constant,
    FunctionCall,
    Name,
    Node,
    Operation,
    Parameter,
    Select,
)

_CASTS_TO = {STRING: "text", BIGINT: "bigint", DOUBLE: "float8", BOOLEAN: "boolean"}
_SETS: dict[str, tuple[Type, Callable[..., Iterable[Any]]]] = {
    "generate_series": (BIGINT, lambda first, last: range(first, last + 1)),
    "unnest": (STRING, values.as_list),
    "pg_get_keywords": (STRING, lambda: sorted(word.lower() for word in RESERVED)),
}
_SET_COLUMNS = {"pg_get_keywords": "word"}


def prepare(
    text: str, select: Select, parameters: Sequence[Parameter], view: View, end: Cancellation
) -> tuple[tuple[ResultColumn, ...], Iterator[pa.RecordBatch]]:
    """The columns, and the rows, which are computed when they are read."""
    run = Run(text, view, parameters, end)
    try:
        query = _Compiler(run).select(select, None)
    except RecursionError:
        raise _too_deep() from None
    columns = tuple(ResultColumn(n, STRING if t == NULL else t) for n, t in query.columns)

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            records = list(query.of({}))
            arrays = [_array(run, [r[n] for r in records], c.type) for n, c in enumerate(columns)]
        except UNSUITABLE:
            raise SemanticError("This catalog query mixes types. CAST its values.") from None
        except RecursionError:
            raise _too_deep() from None
        yield pa.record_batch(arrays, names=[column.name for column in columns])

    return columns, batches()


def _too_deep() -> LimitError:
    return LimitError("This catalog query is nested too deeply. Shorten its chains.")


def _array(run: Run, column: list[Any], type_: Type) -> pa.Array:
    run.spend(on=column)
    cast = CASTS[_CASTS_TO[type_]].compute
    return pa.array(
        [each if each is None else cast(run.view, each) for each in column], type_.arrow
    )


@dataclass(frozen=True)
class _Compiler:
    run: Run
    named: Mapping[str | None, Rows] = field(default_factory=dict)

    def select(self, select: Select, outer: Scope | None) -> Rows:
        compiler = self
        for relation in select.named:
            named = _renamed(compiler._rows(relation.source, outer), relation.column_aliases)
            compiler = replace(compiler, named={**compiler.named, relation.alias: named})
        return compiler._body(select, Scope(self.run, [], outer, compiler.select))

    def _body(self, select: Select, scope: Scope) -> Rows:
        if unusual := select.bucketing or select.fill or select.qualify:
            raise self.run.refusal(unusual.at, "Catalog queries are PostgreSQL's. Remove this.")
        run = self.run
        source = self._from(select.source, scope)
        conditions = _conditions(select.where, scope)
        for condition in conditions:
            source.require(condition)
        keys = [_by_position(key.value, select.items, scope) for key in select.group_by]
        groups = Groups(scope, map(scope.compile, keys))
        selected = replace(scope, collect=groups.collect)
        items = [pair for item in select.items for pair in _items(item, selected)]
        having = selected.compile(select.having) if select.having else constant(True)
        order = [SortKey(_sorted_by(o.key, items, selected), o.descending) for o in select.order_by]
        offset, limit = (
            scope.compile(n or Constant(0, None)) for n in (select.offset, select.limit)
        )

        def records(outer: Row) -> Iterable[Sequence[Any]]:
            rows = groups.apply(source.rows(outer), outer | dict.fromkeys(source.ids), having)
            found: Iterable[Sequence[Any]] = map(project, in_order(rows, order) if order else rows)
            found = _distinct(found).values() if select.distinct else found
            found = itertools.islice(found, int(offset.of(outer) or 0), None)
            return itertools.islice(found, None if (n := limit.of(outer)) is None else int(n))

        def project(row: Row) -> list[Any]:
            run.spend(len(items))
            return [value.of(row) for _, value in items]

        used = [*(v for _, v in items), *(c.test for c in conditions), *(k.value for k in order)]
        reads = source.reads.union(having.sources, *(value.sources for value in used))
        return Rows([(name, value.type) for name, value in items], records, reads - source.ids)

    def _from(self, node: syntax.Relation | syntax.Join | None, scope: Scope) -> Source | Join:
        """Adds its columns to the scope."""
        if node is None:
            return Source(self.run, next(self.run.ids), lambda _: [{}])
        if isinstance(node, syntax.Relation):
            return self._relation(node, scope)
        if node.kind not in ("INNER", "LEFT") or node.is_natural:
            raise self.run.refusal(
                node.at, "A catalog query takes inner and LEFT joins. Use those."
            )
        left, count = self._from(node.left, scope), len(scope.columns)
        right = self._from(node.right, scope)
        on = _conditions(node.on, scope)
        for name in node.using:
            own = next((c for c in scope.columns[count:] if c.name in (name.name, ANY_NAME)), None)
            other = replace(name, qualifier=own.table if own else "")
            on += _conditions(Operation(name.at, "=", (name, other)), scope)
        return Join(left, right, on, is_outer=node.kind == "LEFT")

    def _relation(self, relation: syntax.Relation, scope: Scope) -> Source:
        run, id_, node = self.run, next(self.run.ids), relation.source
        if isinstance(node, FunctionCall) and f"pg_catalog.{node.name}" in tables.TABLES:
            node = syntax.TableName(node.at, node.name, "pg_catalog")
        if isinstance(node, syntax.TableName) and (node.database or node.name not in self.named):
            if (table := tables.TABLES.get(tables.qualified(node))) is None:
                problem = (
                    f"There is no table {tables.qualified(node)[:80]}. Use pg_class or its kin."
                )
                raise with_location(NotFoundError(problem), run.text, node.at)
            for name, default in table.defaults.items() or [(ANY_NAME, None)]:
                type_, default = (BIGINT, None) if default is int else (type_of(default), default)
                value = _field(id_, name, STRING if type_ == NULL else type_, default)
                scope.columns.append(Column(relation.alias or node.name, name, value))
            listed = functools.cache(lambda: list(table.rows(run.view)))
            return Source(run, id_, lambda _: listed())
        alias = relation.alias or getattr(node, "name", None)
        query = self._rows(node, replace(scope, columns=list(scope.columns)), alias)
        for number, (name, type_) in enumerate(_renamed(query, relation.column_aliases).columns):
            scope.columns.append(Column(alias, name, _field(id_, number, type_)))
        return Source(
            run, id_, lambda row: (dict(enumerate(r)) for r in query.of(row)), query.sources
        )

    def _rows(self, node: object, outer: Scope | None, alias: str | None = None) -> Rows:
        scope = Scope(self.run, [], outer, self.select)
        match node:
            case syntax.TableName():
                return self.named[node.name]
            case FunctionCall():
                return _function_rows(node, scope, alias or node.name)
            case syntax.Values():
                rows = [[scope.compile(each) for each in row] for row in node.rows]
                return Rows(
                    [(f"column{n}", value.type) for n, value in enumerate(rows[0], 1)],
                    lambda outer: [[value.of(outer) for value in row] for row in rows],
                    frozenset().union(*(value.sources for row in rows for value in row)),
                )
            case syntax.SetOperation():
                return self._combined(node, outer)
            case syntax.Changes() | syntax.TableAsOf():
                raise SemanticError("A query of pg_catalog cannot read history. Read it apart.")
        assert isinstance(node, Select)
        return self.select(node, outer)

    def _combined(self, node: syntax.SetOperation, outer: Scope | None) -> Rows:
        left, right = self.select(node.left, outer), self.select(node.right, outer)
        if len(left.columns) != len(right.columns) or node.operation in (
            "INTERSECT ALL",
            "EXCEPT ALL",
        ):
            raise self.run.refusal(
                node.at, "Give both sides as many columns, and only UNION an ALL."
            )

        def records(row: Row) -> Iterable[Sequence[Any]]:
            if node.operation.startswith("UNION"):
                both = itertools.chain(left.of(row), right.of(row))
                return both if node.operation == "UNION ALL" else _distinct(both).values()
            others, wanted = _distinct(right.of(row)), node.operation == "INTERSECT"
            return [r for key, r in _distinct(left.of(row)).items() if (key in others) is wanted]

        pairs = zip(left.columns, right.columns, strict=True)
        columns = [(name, common_type((one, other))) for (name, one), (_, other) in pairs]
        return Rows(columns, records, left.sources | right.sources)


def _function_rows(call: FunctionCall, scope: Scope, name: str) -> Rows:
    if call.name not in _SETS:
        value = scope.compile(call)
        return Rows([(name, value.type)], lambda row: [[value.of(row)]], value.sources)
    (type_, generate), arguments = _SETS[call.name], [scope.compile(a) for a in call.arguments]

    def records(row: Row) -> Iterable[Sequence[Any]]:
        given = [argument.of(row) for argument in arguments]
        return () if None in given else ([each] for each in generate(*given))

    sources = frozenset().union(*(argument.sources for argument in arguments))
    return Rows([(_SET_COLUMNS.get(call.name, name), type_)], records, sources)


def _field(source: int, key: object, type_: Type, default: Any = None) -> Value:
    def read(row: Row) -> Any:
        return None if (record := row[source]) is None else record.get(key, default)

    return Value(read, type_, frozenset({source}))


def _conditions(node: Node | None, scope: Scope) -> list[Condition]:
    match node:
        case None:
            return []
        case Operation(_, "and", parts):
            return [condition for part in parts for condition in _conditions(part, scope)]
        case Operation(_, "=", (left, right)):
            return [Condition(scope.compile(node), (scope.compile(left), scope.compile(right)))]
    return [Condition(scope.compile(node), None)]


def _items(item: syntax.SelectItem, scope: Scope) -> list[tuple[str, Value]]:
    if not isinstance(star := item.value, syntax.Star):
        return [(item.alias or _name_of(item.value), scope.compile(item.value))]
    listed = [column for column in scope.columns if star.qualifier in (None, column.table)]
    if not listed:
        raise scope.run.refusal(star.at, "This * stands for no columns. Check the table's name.")
    scope.run.spend(len(listed))
    return [(column.name, column.value) for column in listed]


def _name_of(node: Node) -> str:
    match node:
        case Name(_, name) | FunctionCall(_, name):
            return name
        case Operation(_, "::", (operand, _)):
            return _name_of(operand)
    return "?column?"


def _by_position(node: Node, items: Sequence[syntax.SelectItem], scope: Scope) -> Node:
    """A group key, which may give an item's position or, if no column has that name, its alias."""
    match node:
        case Constant(_, int(position)) if 0 < position <= len(items):
            return items[position - 1].value
        case Name(_, name, None) if all(column.name != name for column in scope.columns):
            return next((item.value for item in items if item.alias == name), node)
    return node


def _sorted_by(node: Node, items: Sequence[tuple[str, Value]], scope: Scope) -> Value:
    match node:
        case Constant(_, int(position)) if 0 < position <= len(items):
            return items[position - 1][1]
        case Name(_, name, None) if name in dict(items):
            return dict(items)[name]
    return scope.compile(node)


def _renamed(query: Rows, aliases: Sequence[str]) -> Rows:
    renamed = [(alias, type_) for alias, (_, type_) in zip(aliases, query.columns, strict=False)]
    return query._replace(columns=renamed + query.columns[len(renamed) :])


def _distinct(records: Iterable[Sequence[Any]]) -> dict[Any, Sequence[Any]]:
    return {values.hashed(list(record)): record for record in records}
