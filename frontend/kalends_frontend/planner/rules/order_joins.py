"""Puts the largest input of a join on the left, where it streams past hash tables of the others.

    Join                                    Join
      Join                                    Join
        Scan: tariffs                ->         Scan: meter
        Scan: sites                             Scan: sites
      Scan: meter                             Scan: tariffs

Inner joins go outwards from the largest input along their equalities, so that a fact table meets
its own dimensions before those of its dimensions, and a cross product comes last.
"""

from collections.abc import Iterator, Mapping

from kalends_common.plan.expressions import Call, Expression, columns_of, conjoin, conjuncts
from kalends_frontend.plan.nodes import Join, JoinKind, Plan, map_inputs, names_of
from kalends_frontend.planner.analysis import estimate_rows


def order_joins(plan: Plan, sizes: Mapping[int, int]) -> Plan:
    if isinstance(plan, Join) and plan.kind is JoinKind.INNER:
        conditions: list[Expression] = []
        relations = [order_joins(each, sizes) for each in _flattened(plan, conditions)]
        relations.sort(key=lambda relation: estimate_rows(relation, sizes))
        return _joined(relations, conditions)
    plan = map_inputs(plan, lambda input_: order_joins(input_, sizes))
    match plan:
        case Join(left, right, JoinKind.LEFT | JoinKind.FULL as kind, condition):
            if estimate_rows(left, sizes) < estimate_rows(right, sizes):
                turned = JoinKind.RIGHT if kind is JoinKind.LEFT else kind
                return Join(right, left, turned, condition)
    return plan


def _flattened(plan: Plan, conditions: list[Expression]) -> Iterator[Plan]:
    """Yields the inputs of a tree of inner joins, and adds their tests to `conditions`."""
    if isinstance(plan, Join) and plan.kind is JoinKind.INNER:
        yield from _flattened(plan.left, conditions)
        yield from _flattened(plan.right, conditions)
        conditions.extend(conjuncts(plan.condition))
    else:
        yield plan


def _joined(smallest_first: list[Plan], conditions: list[Expression]) -> Plan:
    """Joins the relations, the largest first, and tests each condition as early as it can.

    The next relation is one that has an equality with those joined so far, or else the smallest.
    """
    waiting = {relation: names_of(relation) for relation in smallest_first}
    reads = {condition: set(columns_of(condition)) for condition in conditions}
    equalities = [r for c, r in reads.items() if isinstance(c, Call) and c.function == "="]
    plan = smallest_first[-1]
    joined = [waiting.pop(plan)]
    while waiting:
        neighbours = (
            relation
            for known in joined
            for relation, names in waiting.items()
            if any(read & known and read & names for read in equalities)
        )
        relation = next(neighbours, next(iter(waiting)))
        joined.append(waiting.pop(relation))
        available = set().union(*joined)
        ready = [condition for condition, read in reads.items() if read <= available]
        reads = {condition: read for condition, read in reads.items() if not read <= available}
        plan = Join(plan, relation, JoinKind.INNER, conjoin(ready))
    return plan
