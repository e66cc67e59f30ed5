"""The frontend that a backup or a restore goes through, and patience with a failover behind it."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from kalends.errors import BusyError, OutcomeUnknownError, UnavailableError
from kalends.login import Login
from kalends.v1.backup_pb2_grpc import BackupServiceStub
from kalends_cli import frontend_link, terminal
from kalends_cli.addresses import Address
from kalends_cli.backup.shelf import ShelfError
from kalends_common import rpc

_T = TypeVar("_T")

_PAUSES_S = (1, 3, 6)


def attempt(address: Address, login: Login, work: Callable[[BackupServiceStub], _T]) -> _T:
    """`work` must take up where it left off, since it may be run four times."""
    grpc, pauses_s = str(frontend_link.grpc_address(address, login)), list(_PAUSES_S)
    with closing(login.channel(grpc, rpc.CHANNEL_OPTIONS)) as channel:
        while True:
            try:
                with rpc.calling(f"The frontend at {address}"):
                    return work(BackupServiceStub(channel))
            except (UnavailableError, OutcomeUnknownError, BusyError) as error:
                if isinstance(error, ShelfError) or not pauses_s:
                    raise
                terminal.warn(f"Trying again in {pauses_s[0]} s, after: {error.message}")
            time.sleep(pauses_s.pop(0))
