"""Keeps each region on several datanodes. `docs/replication.md` says why it is safe.

Each part imports only those below it:

    service    answers the other datanodes
    driver     gives the protocol the catalog and the time, and sends its proposals
    links      call the other datanodes, for leases and with log records
    replica    does to one region's storage what the protocol decides
    quorum     holds up each read and write until it is safe
    context    what those threads share
    wire       converts messages to and from protobuf
    protocol/  the pure core, which makes every decision
"""
