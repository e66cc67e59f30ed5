"""Derived tables on a frontend: the targets of continuous queries, and dynamic tables.

Either is a plan, a reach and a trigger. `bodies` makes the plan. `reach` works out how far a change
to a source reaches in the plan's output, and what that part needs of the sources. `triggers` decide
what to compute when, by a schedule or by a freshness, and the `engine` computes and commits it.

`status` and `explanation` tell users of a derived table, and `live` reads its open windows.
"""
