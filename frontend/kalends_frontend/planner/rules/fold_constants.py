"""Replaces constant expressions by their values, so that they prune like literals.

    Filter: kwh > 2 * 500        ->    Filter: kwh > 1000

An expression that raises is left alone, since it may lie in a branch that never runs.
"""

from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import Plan, bottom_up, map_expressions


def fold_constants(plan: Plan) -> Plan:
    return bottom_up(plan, lambda node: map_expressions(node, fold))
