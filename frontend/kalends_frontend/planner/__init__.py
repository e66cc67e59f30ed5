"""Rewrites a bound plan into one that gives the same result for less work.

`optimiser` lists the rules in order, with their switches. `rules` holds one to a file, and
`analysis` what several of them ask about a plan. `parameters` lets a cached plan run with other
literals.
"""

from kalends_frontend.planner.optimiser import narrow, narrow_scan, optimise

__all__ = ["narrow", "narrow_scan", "optimise"]
