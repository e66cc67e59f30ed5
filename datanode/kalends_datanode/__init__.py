"""The datanode: stores regions, replicates them, and scans and aggregates their rows.

Each part imports only those below it:

    node          puts the parts together, and starts and stops them
    public        what the command uses to check a backup's files
    service       answers frontends' writes, deletes and scans
    backup_cut    streams this node's share of a backup
    metrics       what the node reports of itself
    replication/  keeps each region on several datanodes
    derived/      commits to derived tables, and their changelogs
    rewriting     writes whose effect depends on the stored rows
    draining      hands regions over before the node stops
    scan/         runs a fragment on snapshots
    filters/      holds the dynamic filters that frontends push
    storage/      logs, memtables and shard files
"""
