"""How long a request waits for a region to be served again: not long, unless that can happen."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from kalends.errors import Error, OutcomeUnknownError, UnavailableError
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.member import Member

PATIENCE_S = 20.0
"""Twice the time that a failover may take."""

# Longer than a channel waits before it connects again.
_BRIEF_PATIENCE_S = 1.0
_REFRESH_PATIENCE_S = 2.0
_FIRST_PAUSE_S = 0.02
_MAX_PAUSE_S = 0.25


class SilentPrimaryError(rpc.NoAnswerError):
    def __init__(self, message: str, region_ids: Collection[int]) -> None:
        super().__init__(message)
        self.region_ids = region_ids


class UncommittedError(OutcomeUnknownError):
    """A primary took a change, and could not see it through to its backups."""


TRANSIENT_ERRORS = (rpc.StaleCatalogError, SilentPrimaryError, UncommittedError)
"""The errors that a failover, or the end of one, may cure."""


@contextmanager
def calling_datanode(name: str, region_ids: Collection[int]) -> Iterator[None]:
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
    regions = ", ".join(f"region {region_id}" for region_id in region_ids)
    return SilentPrimaryError(
        f"The datanode {name}, which serves {regions}, did not answer. "
        "Check that it is running, and try again.",
        region_ids,
    )


def as_permanent(error: Error) -> Error:
    """The same error, for a caller that is not to wait for it all over again."""
    if not isinstance(error, TRANSIENT_ERRORS):
        return error
    kind = OutcomeUnknownError if isinstance(error, UncommittedError) else UnavailableError
    return kind(error.message)


class FailoverBackoff:
    """One request's. It counts from the first failure."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._since_s: float | None = None
        self._pause_s = 0.0

    def wait(self, catalog: Catalog, error: Error) -> Catalog | None:
        """The catalog to try again with, after a pause; None if it is time to give up."""
        now_s = time.monotonic()
        self._since_s = self._since_s or now_s
        patience_s = PATIENCE_S if self._may_pass(catalog, error) else _BRIEF_PATIENCE_S
        if now_s - self._since_s >= patience_s:
            return None
        time.sleep(self._pause_s)
        self._pause_s = min(max(2 * self._pause_s, _FIRST_PAUSE_S), _MAX_PAUSE_S)
        if self._member.is_connected:
            with suppress(UnavailableError):
                self._member.refresh(_REFRESH_PATIENCE_S)
        return max(catalog, self._member.catalog, key=lambda each: each.version)

    def _may_pass(self, catalog: Catalog, error: Error) -> bool:
        if not isinstance(error, SilentPrimaryError):
            return True
        return all(
            len(region.replicas - {region.primary} - self._member.dead) >= database.majority
            for database in catalog.databases.values()
            for region in database.regions
            if region.id in error.region_ids
        )
