"""A plan is used again for other literals, unless a rule has looked at them."""

from kalends_common.catalog.types import BIGINT, BOOLEAN
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_frontend.plan.safety import may_raise
from kalends_frontend.planner import parameters


def test_only_a_parameter_whose_value_was_read_must_keep_it():
    def condition(least, divisor):
        rest = Call("%", (Ref("n", BIGINT), Literal(divisor, BIGINT)), BIGINT)
        return Call(">", (rest, Literal(least, BIGINT)), BOOLEAN)

    planned = parameters.parameterised(condition(1, 7))
    assert parameters.arguments_for([planned], [condition(2, 0)]) is not None
    assert not may_raise(planned)
    assert parameters.arguments_for([planned], [condition(2, 7)]) is not None
    assert parameters.arguments_for([planned], [condition(2, 0)]) is None
