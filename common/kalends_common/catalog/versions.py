"""The cluster version: the newest formats and messages that every node of a cluster reads.

Whatever a node of an earlier release would misread waits until the version has risen.
"""

import enum


class ClusterVersion(enum.IntEnum):
    """The versions that a cluster can be at, each named for what it brought."""

    FIRST = 1
    """The first release, whose messages name no version."""

    DECLARED_KEYS = 2
    """Tables have declared keys and constraints, and stored queries name their dialect.

    Config nodes also apply `CreateTables`, which creates many tables in one command.
    """


LATEST = max(ClusterVersion)
"""The highest version that this release reads."""

DIALECT = 1
"""The dialect of this release's SQL, as a stored query records it. The first release's is 0."""
