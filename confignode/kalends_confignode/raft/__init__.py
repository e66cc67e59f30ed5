"""A replicated log of commands: pysyncobj, with the guards that docs/raft.md lists.

Each module imports only those below it.

node       `Raft`, the interface that any thread may call
driver     the thread that gives the core its clock and its network
applier    the thread that runs the state machine
transport  requests over gRPC, and the members' addresses
core       one member's rules, with no clock, socket or thread
progress   what a leader knows of its followers
library    the only module that touches pysyncobj
journal    the log, the vote and the snapshot on disk
wire       messages as protobuf, and back
messages   what members send and store
"""

from kalends_confignode.raft.applier import StateMachine
from kalends_confignode.raft.messages import MAX_COMMAND_BYTES
from kalends_confignode.raft.node import Raft

__all__ = ["MAX_COMMAND_BYTES", "Raft", "StateMachine"]
