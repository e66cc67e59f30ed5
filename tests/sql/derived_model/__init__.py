"""Derived tables with random bodies, held equal to their plain SELECT under random changes.

    python -m tests.sql.derived_model --seeds 200
    python -m tests.sql.derived_model.narrowing

`grammar` draws relations, and `bodies` makes queries of them, each with a plain SELECT that says
what it must hold. `sources` changes the tables that they read, and `derived` checks one derived
table. `model` plays one seed on a `server` whose clock stands in the spring of `periods`.
`narrowing` breaks each rule of reach in turn, to show that the model would notice.
"""
