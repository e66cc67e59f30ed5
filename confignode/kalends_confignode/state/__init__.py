"""What config nodes replicate, and the rules that change it.

Nothing here reads a clock, a socket, chance or zone rules, so equal logs give equal states. Every
rule checks all that it needs before it changes anything, so a refusal leaves no trace.

`model` is the data. `nodes`, `regions`, `tables`, `queries` and `progress` are the rules, with
`placement` beneath them. `machine` applies encoded commands, and `snapshot` encodes the whole.
"""
