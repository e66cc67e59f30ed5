"""Moves conditions down, into joins and into scans, so that rows are dropped early.

    Filter: m.site = s.site AND m.kwh > 0          Join: m.site = s.site
      Join                                   ->      Scan: meter m, rows: kwh > 0
        Scan: meter m                                Scan: sites s
        Scan: sites s

On the way, filters that sit on one another are merged, an outer join becomes an inner one if a
condition drops its padded rows, and IN and EXISTS become semi joins. A condition that may raise
never moves ahead of one that could guard it, as `n != 0` guards `1 / n > 2`.
"""

from collections.abc import Callable
from dataclasses import replace

from kalends_common.catalog.types import BOOLEAN
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.plan.expressions import (
    Call,
    Expression,
    Literal,
    Ref,
    columns_of,
    conjoin,
    conjuncts,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.changelog import ChangelogMode, LogFilter, last_commit_ns
from kalends_frontend.plan.nodes import Filter, Join, JoinKind, Plan, Scan, names_of
from kalends_frontend.plan.safety import (
    is_volatile,
    may_raise,
    needs_guard,
    substitute,
    suits_datanode,
)
from kalends_frontend.plan.time_ranges import (
    equals_time_ranges,
    inlined_if_ranges,
    intersection,
    time_ranges,
)

_Conditions = list[Expression]


def push_conditions(plan: Plan, *, prune: bool) -> Plan:
    """Moves every condition as far down the plan as it may go.

    `prune` is the switch `enable_pruning`. Without it, conditions still move into scans, but the
    scans test every row and skip nothing by an index.
    """
    return _sink([], plan, prune)


def _sink(conditions: _Conditions, plan: Plan, prune: bool) -> Plan:
    """Returns a plan for those of `plan`'s rows that meet the conditions, which it tests as low as
    it can.
    """
    match plan:
        case Filter():
            tests = conjuncts(_guards_first(plan.condition))
            own = [part for each in tests for part in _with_shared_parts(each)]
            return _sink([*own, *conditions], plan.input, prune)
        case Scan():
            is_local = _reads_only(names_of(plan))
            time = plan.time if prune else None

            def can_move(condition: Expression) -> bool:
                # A condition that becomes ranges of time is not sent, so it may call any function.
                return suits_datanode(condition) or bool(
                    time and equals_time_ranges(condition, time)
                )

            moving, staying = _movable(conditions, lambda c: is_local(c) and can_move(c))
            return _filtered(_into_scan(moving, plan, prune), staying)
        case plans.Compute(_, values) if prune:
            conditions = [inlined_if_ranges(each, values) for each in conditions]
        case plans.Changes() if prune:
            return _filtered(replace(plan, wanted=_for_log(conditions, plan)), conditions)
        case plans.Exclusion(left, right, kind, on, copies=copies):
            shared, _ = _split(conditions, _reads_only({ref.name for ref in copies}))
            copied = [substitute(each, copies) for each in shared if not may_raise(each)]
            return _into_join(conditions, Join(left, _filtered(right, copied), kind, on), prune)
        case Join():
            return _into_join(conditions, plan, prune)
        case plans.Subquery() if found := _as_join(conditions, plan):
            other_conditions, join = found
            return _sink(other_conditions, join, prune)
        case plans.Combine(left, right, _, columns):
            moving, staying = _movable(conditions, _reads_only(names_of(plan)))
            sides = [{ref: pair[side] for ref, pair in columns.items()} for side in (0, 1)]
            left = _sink([substitute(each, sides[0]) for each in moving], left, prune)
            right = _sink([substitute(each, sides[1]) for each in moving], right, prune)
            return _filtered(replace(plan, left=left, right=right), staying)
    moving, staying = (
        _movable(conditions, _reads_only(_passed_on(plan))) if conditions else ([], [])
    )
    inside = plan.query if isinstance(plan, plans.Subquery | plans.With) else None
    plan = plans.map_inputs(plan, lambda p: _sink([] if p is inside else moving, p, prune))
    return _filtered(plan, staying)


def _passed_on(plan: Plan) -> set[str] | None:
    """Returns the columns that a condition may read and still move below the operator.

    Returns None if no condition may move below it.
    """
    match plan:
        case plans.Compute() | plans.Subquery() | plans.With() | plans.Order(limit=None, offset=0):
            return names_of(plan.input)
        case plans.Aggregate(keys=keys) if keys:
            return {ref.name for ref, key in keys.items() if key == ref}
        case plans.Window(calls=calls):
            # Dropping whole partitions changes no other.
            partitions = (call.partition for call in calls.values())
            return (
                set.intersection(
                    *({e.name for e in each if isinstance(e, Ref)} for each in partitions)
                )
                or None
            )
        case plans.Bucket():
            return names_of(plan.input) - {plan.time.name}
    return None


def _into_join(conditions: _Conditions, join: Join, prune: bool) -> Plan:
    """Moves the `conditions` above a join, and those of its ON, as far down as they may go.

    Each ends in one of the two inputs, in ON, or in a filter above the join.
    """
    join = _without_useless_padding(conditions, join)
    left_names, right_names = names_of(join.left), names_of(join.right)
    on = [part for each in conjuncts(join.condition) for part in _with_shared_parts(each)]
    guarded, conditions = _split(conditions, lambda c: needs_guard(c) and _is_one_sided(c, join))
    to_left: _Conditions = []
    to_right: _Conditions = []
    if join.kind is JoinKind.INNER:
        on, conditions = _split([*on, *conditions], _reads_only(left_names | right_names))
        to_left, on = _split(on, _reads_only(left_names))
    elif join.kind.follows_left:
        to_left, conditions = _split(conditions, _reads_only(left_names))
    if join.kind in (JoinKind.INNER, JoinKind.LEFT, JoinKind.SEMI, JoinKind.ANTI):
        to_right, on = _split(on, _reads_only(right_names))
    left, right = _sink(to_left, join.left, prune), _sink(to_right, join.right, prune)
    joined = _computing_last(Join(left, right, join.kind, conjoin(on)))
    return _filtered(joined, [*conditions, *guarded])


def _is_one_sided(condition: Expression, join: Join) -> bool:
    return any(_reads_only(names_of(side))(condition) for side in (join.left, join.right))


def _computing_last(join: Join) -> Plan:
    """Moves columns such as `1 / n`, which raise for ordinary values, to above the join.

    They are then computed only for the rows that the join keeps, so an error does not depend on
    whether a dynamic filter dropped the other rows.
    """
    late: dict[Ref, Expression] = {}
    read = columns_of(join.condition)

    def without_late(side: Plan) -> Plan:
        if not isinstance(side, plans.Compute):
            return side
        late.update({r: v for r, v in side.values.items() if r.name not in read and needs_guard(v)})
        early = {ref: value for ref, value in side.values.items() if ref not in late}
        return plans.Compute(side.input, early) if early else side.input

    left = without_late(join.left) if join.kind.follows_left else join.left
    right = without_late(join.right) if join.kind is JoinKind.INNER else join.right
    join = replace(join, left=left, right=right)
    return plans.Compute(join, late) if late else join


def _without_useless_padding(conditions: _Conditions, join: Join) -> Join:
    """Narrows an outer join's kind, if the conditions drop the rows that it pads with NULLs.

    So `a LEFT JOIN b ... WHERE b.x > 0` becomes an inner join.
    """
    left, right = (
        any(_fails_for_nulls(each, names) for each in conditions)
        for names in (names_of(join.left), names_of(join.right))
    )
    match join.kind, left, right:
        case (JoinKind.LEFT, _, True) | (JoinKind.FULL, True, True):
            return replace(join, kind=JoinKind.INNER)
        case JoinKind.ASOF_LEFT, _, True:
            return replace(join, kind=JoinKind.ASOF)
        case JoinKind.FULL, True, False:
            return replace(join, kind=JoinKind.LEFT)
        case JoinKind.FULL, False, True:
            return Join(join.right, join.left, JoinKind.LEFT, join.condition)
    return join


def _fails_for_nulls(condition: Expression, names: set[str]) -> bool:
    """Says whether the condition cannot hold when all the named columns are NULL."""

    def is_null(value: Expression) -> bool:
        if isinstance(value, Call) and value.function in (*COMPARISONS, "cast", "like", "not"):
            return any(map(is_null, value.arguments))
        if isinstance(value, Call) and value.function == "in":
            return is_null(value.arguments[0])
        return isinstance(value, Ref) and value.name in names

    match condition:
        case Call("and" | "or" as function, operands):
            fails = (_fails_for_nulls(operand, names) for operand in operands)
            return any(fails) if function == "and" else all(fails)
        case Call("not", (Call("is null", (operand,)),)):
            return is_null(operand)
    return is_null(condition)


def _as_join(conditions: _Conditions, subquery: plans.Subquery) -> tuple[_Conditions, Plan] | None:
    """Turns a subquery into a semi or anti join, if one of the conditions is just its result.

    That is so for `x IN (query)`, EXISTS and NOT EXISTS. Unlike a subquery, a join can have a
    dynamic filter. Returns the other conditions and the join, or None if the subquery must stay as
    it is.
    """
    result, is_exists = subquery.result, subquery.column is None
    others = [c for c in conditions if c not in (result, Call("not", (result,), BOOLEAN))]
    is_wanted = result in conditions
    if len(others) != len(conditions) - 1 or not (is_exists or (subquery.comparison and is_wanted)):
        return None
    query, on = subquery.query, []
    if is_exists and isinstance(query, plans.Compute):
        query = query.input
    if isinstance(query, Filter):
        on, query = conjuncts(query.condition), query.input
    if subquery.comparison is not None and subquery.column is not None:
        operand, operator = subquery.comparison
        on.append(Call(operator, (operand, subquery.column), BOOLEAN))
    is_local = _reads_only(names_of(subquery.input) | names_of(query))
    if plans.outer_names(query) or not all(map(is_local, on)):
        return None
    join = Join(subquery.input, query, JoinKind.SEMI if is_wanted else JoinKind.ANTI, conjoin(on))
    return others, plans.Compute(join, {result: Literal(is_wanted, BOOLEAN)})


def _with_shared_parts(condition: Expression) -> _Conditions:
    """Returns the condition, after any tests that every branch of it shares if it is an OR.

    `(k AND a) OR (k AND b)` gives `k` and then the whole OR, so that `k` can move alone, or be a
    join's key. Tests that are volatile or may raise are not taken out.
    """
    if not (isinstance(condition, Call) and condition.function == "or"):
        return [condition]
    first, *others = map(conjuncts, condition.arguments)
    shared = set(first).intersection(*others)
    return [
        *(c for c in first if c in shared and not is_volatile(c) and not may_raise(c)),
        condition,
    ]


def _reads_only(names: set[str] | None) -> Callable[[Expression], bool]:
    """Returns a test of whether a condition reads only these columns and is not volatile.

    For None, nothing passes.
    """
    return lambda c: names is not None and names.issuperset(columns_of(c)) and not is_volatile(c)


def _split(
    conditions: _Conditions, test: Callable[[Expression], bool]
) -> tuple[_Conditions, _Conditions]:
    """Returns the conditions that pass the test, and the others."""
    passing: _Conditions = []
    others: _Conditions = []
    for condition in conditions:
        if test(condition):
            passing.append(condition)
        else:
            others.append(condition)
    return passing, others


def _movable(
    conditions: _Conditions, can_move: Callable[[Expression], bool]
) -> tuple[_Conditions, _Conditions]:
    """Splits the conditions into those that move down and those that stay, each sorted by `_risk`.

    A condition moves if `can_move` allows. But one that may raise stays if any before it does,
    since that one might drop the rows for which it raises.
    """
    moving: _Conditions = []
    staying: _Conditions = []
    for condition in sorted(conditions, key=_risk):
        if can_move(condition) and not (staying and may_raise(condition)):
            moving.append(condition)
        else:
            staying.append(condition)
    return moving, staying


def _guards_first(condition: Expression) -> Expression:
    """Sorts the operands of AND and OR by `_risk`, so `1 / n > 2 AND n != 0` tests `n != 0` first.

    Pruning may skip the rows that fail the safe test. If the division came first, whether it raised
    would depend on pruning.
    """
    match condition:
        case Call("and" | "or" | "not", operands) if needs_guard(condition):
            ordered = sorted(map(_guards_first, operands), key=_risk)
            return replace(condition, arguments=tuple(ordered))
    return condition


def _risk(condition: Expression) -> tuple[bool, bool]:
    """Returns a sort key that orders conditions by how readily they raise an error.

    First come those that cannot raise, then those that may, as by an overflow, and last those that
    raise for ordinary values, as `1 / n > 2` does for 0.
    """
    return needs_guard(condition), may_raise(condition)


def _into_scan(conditions: list[Expression], scan: Scan, prune: bool) -> Scan:
    moved = [substitute(each, scan.stored) for each in conditions]
    condition = conjoin([*conjuncts(scan.fragment.row_condition), *moved])
    fragment = replace(scan.fragment, row_condition=condition, is_plain=not prune)
    return replace(scan, fragment=fragment)


def _for_log(conditions: _Conditions, changes: plans.Changes) -> LogFilter:
    """Returns a filter that keeps every row of a log for which the conditions can hold."""
    view = changes.view
    if view.mode is ChangelogMode.APPEND:  # It must meet every update, in order to refuse it.
        return LogFilter()
    refs = dict(zip(view.types, changes.outputs, strict=True))
    stored = {
        refs[name]: Ref(stored_name, refs[name].type)
        for name, stored_name in zip(view.column_names, view.stored_names, strict=True)
        if stored_name in view.log.by_name
    }
    is_stored = _reads_only({ref.name for ref in stored})
    movable = (c for c in conditions if is_stored(c) and suits_datanode(c) and not may_raise(c))
    times = intersection(*(time_ranges(c, refs[view.commit_time_name])[0] for c in conditions))
    return LogFilter(
        tuple(substitute(condition, stored) for condition in movable),
        last_commit_ns(times[0].first - 1, view.precision) if times and times[0].first > 0 else 0,
    )


def _filtered(plan: Plan, conditions: list[Expression]) -> Plan:
    condition = conjoin(conditions)
    return plan if condition is None else Filter(plan, condition)
