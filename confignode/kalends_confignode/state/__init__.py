"""The state that config nodes replicate, and the rules that change it.

In this package, a rule is the function that applies one kind of command to the state.

Nothing here reads a clock, a socket, chance or zone rules, so equal logs give equal states. Every
rule checks all that it needs before it changes anything, so a refusal leaves no trace. A rule must
also give the same ids and versions as the previous release, whose nodes may apply the same log.

machine    decodes each command of the Raft log, and calls its rule
snapshot   encodes the whole state, and decodes it
restoring  the rules for a backup's catalog
users      the rules for users, grants and tokens, and for who owns a stored query
nodes      the rules for nodes that join and leave
queries    the rules for continuous queries
progress   the rule that moves a continuous query on to its next occurrence
derived    what every derived table has, and the rules for dynamic tables
tables     the rules for databases and tables
parts      the hidden parts of tables
regions    the rules for who leads a region, and who is in sync
placement  where new regions go
model      the data
"""
