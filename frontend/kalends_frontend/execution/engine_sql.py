"""Writes the operators that the engine runs as DuckDB SQL."""

import itertools
from collections.abc import Callable, Iterable, Mapping

from kalends_common.engine.dialect import render, render_type
from kalends_common.plan.expressions import Ref
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, FrameBound, Plan, SortKey, WindowCall
from kalends_frontend.plan.row_order import PICKS

_MAX_ROWS = 2**62 - 1  # DuckDB takes no LIMIT or OFFSET past this.


def to_sql(
    plan: Plan,
    columns: Iterable[Ref],
    input_of: Callable[[Plan], str],
    build_of: Callable[[plans.Join], str],
) -> str:
    """Returns a SELECT that computes `columns` of the plan, under the names r0, r1 and so on.

    The callbacks return the names of input streams. `input_of` is asked for an operator that the
    engine lacks, and `build_of` for a join's right input, when that must be computed first for its
    dynamic filters. A filter over a scan becomes `SELECT c1 AS r0 FROM input0 WHERE ...`.
    """
    names: dict[plans.NamedQuery, str] = {}
    serials = itertools.count()

    def relation(node: Plan) -> str:
        match node:
            # The engine runs one that reads outer columns, since it differs for each outer row.
            case plans.With(input_, query, named) if named.outer_names:
                name = names[named] = f"named{next(serials)}"
                rows = f"WITH {name} AS MATERIALIZED ({select(query, '*')})"
                return f"({rows} {select(input_, '*')})"
            case plans.Mention(named=named, columns=theirs) if named.outer_names:
                renamed = _aliased({ref: column.name for ref, column in theirs.items()})
                return f"(SELECT {renamed} FROM {names[named]})"
            case plans.With(input_):
                return relation(input_)
            case plans.Scan() | plans.Values() | plans.Bucket() | plans.Fill():
                return input_of(node)
            case plans.Compute(input_, values):
                added = {ref: render(value) for ref, value in values.items()}
                return f"(SELECT *, {_aliased(added)} FROM {relation(input_)})"
            case plans.Window(input_, windows):
                added = {ref: _window(window) for ref, window in windows.items()}
                return f"(SELECT *, {_aliased(added)} FROM {relation(input_)})"
            case plans.Aggregate(input_, keys, calls):
                selected = {ref: render(key) for ref, key in keys.items()}
                selected |= {ref: _aggregate(call) for ref, call in calls.items()}
                positions = ", ".join(str(n + 1) for n in range(len(keys))) or "()"
                return f"(SELECT {_aliased(selected)} FROM {relation(input_)} GROUP BY {positions})"
            case plans.Join(left, right, kind, condition):
                built = build_of(node) if node.build_keys else relation(right)
                on = "true" if condition is None else render(condition)
                return f"(SELECT * FROM {relation(left)} {kind.value} JOIN {built} ON {on})"
            case plans.Subquery(input_, query, result, column, comparison):
                value = f"({select(query, column.name if column else '1')})"
                if comparison is not None:
                    value = f"({render(comparison[0])} {comparison[1]} ANY {value})"
                added = {result: value if column else f"EXISTS {value}"}
                return f"(SELECT *, {_aliased(added)} FROM {relation(input_)})"
            case plans.Combine(left, right, operation, pairs):
                left_sql, right_sql = (
                    select(input_, _aliased({ref: pair[side].name for ref, pair in pairs.items()}))
                    for side, input_ in enumerate((left, right))
                )
                return f"(({left_sql}) {operation} ({right_sql}))"
            case plans.Filter() | plans.Order():
                return f"({select(node, '*')})"

    def select(node: Plan, selected: str) -> str:
        match node:
            case plans.Filter(input_, condition):
                return f"SELECT {selected} FROM {relation(input_)} WHERE {render(condition)}"
            case plans.Order(input_, keys, limit, offset):
                cut = "" if limit is None else f" LIMIT {min(limit, _MAX_ROWS)}"
                cut += f" OFFSET {min(offset, _MAX_ROWS)}" if offset else ""
                return f"SELECT {selected} FROM {relation(input_)} {_order_by(keys)}{cut}"
        return f"SELECT {selected} FROM {relation(node)}"

    return select(plan, ", ".join(f"{ref.name} AS r{n}" for n, ref in enumerate(columns)))


def _aliased(values: Mapping[Ref, str]) -> str:
    return ", ".join(f"{sql} AS {ref.name}" for ref, sql in values.items())


def _order_by(keys: Iterable[SortKey]) -> str:
    terms = ", ".join(map(_sort_term, keys))
    return f"ORDER BY {terms}" if terms else ""


def _sort_term(key: SortKey) -> str:
    direction = " DESC" if key.descending else ""
    nulls = "FIRST" if key.nulls_first else "LAST"
    return f"{render(key.value)}{direction} NULLS {nulls}"


def _aggregate(call: AggregateCall, over: str = "", *, ignore_nulls: bool = False) -> str:
    """Returns the SQL of an aggregate call, or of a window function if `over` is its clause."""
    arguments = [render(argument) for argument in call.arguments]
    match call.function, arguments:
        case "total", [counts]:
            sql = f"coalesce(sum({counts}), 0)"
        case function, [value, key] if function in PICKS:
            order = enumerate((key, *map(render, call.ties)))
            place = f"struct_pack({', '.join(f'k{n} := {each}' for n, each in order)})"
            place = f"CASE WHEN {key} IS NOT NULL THEN {place} END"
            sql = f"arg_{PICKS[function]}({value}, {place}){over}"
        case function, _:
            distinct = "DISTINCT " if call.distinct else ""
            nulls = " IGNORE NULLS" if ignore_nulls else ""
            sql = f"{function}({distinct}{', '.join(arguments)}{nulls}){over}"
    return f"cast({sql} AS {render_type(call.type)})"


def _window(window: WindowCall) -> str:
    partition = ", ".join(map(render, window.partition))
    clauses = [f"PARTITION BY {partition}" if partition else "", _order_by(window.order)]
    if window.frame_unit is not None:
        clauses.append(f"{window.frame_unit} BETWEEN {' AND '.join(map(_bound, window.frame))}")
    return _aggregate(window.call, f" OVER ({' '.join(clauses)})", ignore_nulls=window.ignore_nulls)


def _bound(bound: FrameBound) -> str:
    if bound.side == "CURRENT ROW":
        return bound.side
    return f"{'UNBOUNDED' if bound.distance is None else render(bound.distance)} {bound.side}"
