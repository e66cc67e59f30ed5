"""How far a change reaches in a plan's output, and which rows a part of that output needs.

Both are worked out one operator at a time. An operator with no rule reaches everything and needs
everything, which is slow and right.

`forward` takes changed source rows to the output rows that they can alter. `backward` rewrites a
plan to read only what some of its output needs. Both describe rows with `scopes`, relate columns of
time with `clocks`, and learn from `dependencies` what a join or a window function looks at. Where
the answer depends on the data, as with the next row of a series, they ask `probes`. `windows` has
the operators that a continuous query's schedule adds to a plan.
"""
