"""Computes nothing below a LIMIT 0, or below a condition that is false for every row.

    Order: limit 0               ->    Values: no rows
      Scan: meter

The engine would never read those rows. If a datanode began on them all the same, it could raise an
error that the plain plan does not, so this rule has no switch.
"""

import pyarrow as pa

from kalends_common.plan.expressions import Literal, columns_of, conjuncts
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import Filter, Order, Plan, Values, map_inputs, outputs


def drop_unread(plan: Plan) -> Plan:
    if not _gives_nothing(plan):
        return map_inputs(plan, drop_unread)
    refs = outputs(plan)
    return Values(refs, pa.schema([(ref.name, ref.type.arrow) for ref in refs]).empty_table())


def _gives_nothing(plan: Plan) -> bool:
    if isinstance(plan, Filter):
        constants = (fold(each) for each in conjuncts(plan.condition) if not columns_of(each))
        return any(isinstance(each, Literal) and not each.value for each in constants)
    return isinstance(plan, Order) and plan.limit == 0
