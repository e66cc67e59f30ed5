"""The config node: keeps the catalog and the continuous queries, replicated with Raft.

Each part imports only those below it:

    node        puts the parts together, and starts and stops them
    service/    checks each request, and has it replicated
    metrics     what the node reports of itself and of the cluster
    scheduler/  has continuous queries run, and derived tables refreshed, when they are due
    placement/  fails regions over, and spreads them over the datanodes
    cluster/    the leader's access to the state, and which nodes are up
    state/      the replicated state, and the commands that change it
    raft/       the replicated log
"""
