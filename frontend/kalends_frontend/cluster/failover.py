"""Decides which failed calls to a datanode are retried, and for how long.

A request waits out a failover only if one can happen. Otherwise it fails within about a second.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from kalends.errors import Error, OutcomeUnknownError, UnavailableError
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.member import Member

FAILOVER_TIMEOUT_S = 20.0
"""How long a request waits for a new primary: twice the 10 s that a failover may take."""

_RECONNECT_TIMEOUT_S = 1.0
"""How long a request waits if no failover can help: long enough for a channel to reconnect."""
_REFRESH_TIMEOUT_S = 2.0
_FIRST_PAUSE_S = 0.02
_MAX_PAUSE_S = 0.25


class SilentPrimaryError(rpc.NoAnswerError):
    """The primary of the regions in `region_ids` did not answer."""

    def __init__(self, message: str, region_ids: Collection[int]) -> None:
        super().__init__(message)
        self.region_ids = region_ids


class UncommittedError(OutcomeUnknownError):
    """A primary accepted a change, and could not replicate it to its followers."""


TRANSIENT_ERRORS = (rpc.StaleCatalogError, SilentPrimaryError, UncommittedError)
"""The errors that a failover, or the end of one, may cure."""


@contextmanager
def calling_datanode(name: str, region_ids: Collection[int]) -> Iterator[None]:
    """Wraps a call to a primary, and translates its failures into the errors of this module."""
    try:
        with rpc.calling(f"The datanode {name}"):
            yield
    except rpc.NoAnswerError:
        raise silent_primary_error(name, region_ids) from None
    except rpc.PartlyStoredError:
        raise
    except OutcomeUnknownError as error:
        raise UncommittedError(error.message) from None


def silent_primary_error(name: str, region_ids: Collection[int]) -> SilentPrimaryError:
    """Returns the error for a primary that did not answer for these regions."""
    regions = ", ".join(f"region {region_id}" for region_id in region_ids)
    return SilentPrimaryError(
        f"The datanode {name}, which serves {regions}, did not answer. "
        "Check that it is running, and try again.",
        region_ids,
    )


def as_permanent(error: Error) -> Error:
    """Returns one of `TRANSIENT_ERRORS` as a plain error with the same message.

    A retry loop further out then does not wait for the failover all over again. Any other error is
    returned as it is.
    """
    if not isinstance(error, TRANSIENT_ERRORS):
        return error
    kind = OutcomeUnknownError if isinstance(error, UncommittedError) else UnavailableError
    return kind(error.message)


class FailoverBackoff:
    """The pauses between one request's retries, and a deadline counted from its first failure."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._first_failure_s: float | None = None
        self._pause_s = 0.0

    def wait(self, catalog: Catalog, error: Error) -> Catalog | None:
        """Pauses, and returns the catalog to try again with, or None if it is time to give up."""
        now_s = time.monotonic()
        if self._first_failure_s is None:
            self._first_failure_s = now_s
        timeout_s = (
            FAILOVER_TIMEOUT_S if self._can_fail_over(catalog, error) else _RECONNECT_TIMEOUT_S
        )
        if now_s - self._first_failure_s >= timeout_s:
            return None
        time.sleep(self._pause_s)
        self._pause_s = min(max(2 * self._pause_s, _FIRST_PAUSE_S), _MAX_PAUSE_S)
        if self._member.is_connected:
            with suppress(UnavailableError):
                self._member.refresh(_REFRESH_TIMEOUT_S)
        return max(catalog, self._member.catalog, key=lambda each: each.version)

    def _can_fail_over(self, catalog: Catalog, error: Error) -> bool:
        """Returns False if a primary did not answer, and one of its regions cannot get a new one.

        A region cannot if its other live replicas are fewer than a majority. Any other error gives
        True.
        """
        if not isinstance(error, SilentPrimaryError):
            return True
        return all(
            len(region.replicas - {region.primary} - self._member.dead) >= database.majority
            for database in catalog.databases.values()
            for region in database.regions
            if region.id in error.region_ids
        )
