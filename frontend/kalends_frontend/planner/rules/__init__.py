"""The planner's rules, one to a file. `kalends_frontend/planner/optimiser.py` gives their order.

A rule is a function from a plan to a plan. It changes no result, and neither hides an error that
the plain plan raises nor adds one: `kalends_frontend/plan/safety.py` says what may move. No rule
imports another.

Each file's example shows a plan before and after, with an operator's inputs indented below it.
"""
