"""gRPC between nodes.

`server` takes calls, once `authorization` has let them in. `channels` makes calls, to which
`proving` adds a proof of the cluster secret. `errors` carries an error across a call with its code,
and `in_process` takes the place of the socket between two roles of one process.
"""

from kalends_common.rpc.channels import CHANNEL_OPTIONS, PING_MS, REQUEST_ID_KEY, Channels
from kalends_common.rpc.errors import (
    ExpiredError,
    NoAnswerError,
    NotLeaderError,
    PartlyStoredError,
    StaleCatalogError,
    abort,
    calling,
)
from kalends_common.rpc.server import Server

__all__ = [
    "CHANNEL_OPTIONS",
    "PING_MS",
    "REQUEST_ID_KEY",
    "Channels",
    "ExpiredError",
    "NoAnswerError",
    "NotLeaderError",
    "PartlyStoredError",
    "Server",
    "StaleCatalogError",
    "abort",
    "calling",
]
