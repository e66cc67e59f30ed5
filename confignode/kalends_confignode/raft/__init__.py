"""A replicated log of commands: pysyncobj, with the guards that docs/raft.md lists.

node       the interface
driver     the thread that gives a replica its clock and network
replica    one member's rules, with no clock, socket or thread
leadership what a leader knows of its followers
library    the only module that touches pysyncobj
journal    the log, the vote and the snapshot on disk
applier    the thread that runs the state machine
transport  gRPC; `addresses` says where to
messages   what members send and store; `wire` turns it into protobuf and back
"""

from kalends_confignode.raft.applier import StateMachine
from kalends_confignode.raft.messages import MAX_COMMAND_BYTES
from kalends_confignode.raft.node import Raft

__all__ = ["MAX_COMMAND_BYTES", "Raft", "StateMachine"]
