"""Reads what `influx_inspect export` writes: line protocol, below its database's definition.

A comment above each retention policy's points names that policy.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kalends.errors import DataError
from kalends_frontend.public.line_protocol import DEFAULT_POLICY

FIRST_WORDS = "# INFLUXDB EXPORT"
_END_OF_DEFINITIONS = "# DML"
_DEFINITION = re.compile(r"^(?=CREATE (?:DATABASE|RETENTION POLICY) )", re.MULTILINE)
_DATABASE = re.compile(r'^CREATE DATABASE ("(?:[^"\\]|\\.)*"|\S+)', re.MULTILINE)
_HEADING = "# CONTEXT-RETENTION-POLICY:"
_POLICY = re.compile(f"{_HEADING}(.*)".encode())


class PolicyHeading(NamedTuple):
    """A comment that names the retention policy of the points below it."""

    line: int
    offset: int
    """The position in the text, in bytes, at which the comment begins."""
    policy: str


def as_line_protocol(blocks: Iterable[str]) -> Iterator[str]:
    """Yields a file's blocks of text, with an InfluxDB export's CREATE statements commented out.

    They are not removed, so that lines keep their numbers. A file that is no export passes through
    as it is.
    """
    is_in_definitions, definitions, has_headings = False, 0, False
    databases: set[str] = set()
    for number, text in enumerate(blocks):
        if is_in_definitions or (number == 0 and text.startswith(FIRST_WORDS)):
            above, end, points = text.partition(_END_OF_DEFINITIONS)
            databases.update(_DATABASE.findall(above))
            above, count = _DEFINITION.subn("# ", above)
            text = above + end + points
            is_in_definitions = not end
            definitions += count
            if len(databases) > 1:
                raise DataError(
                    "This export has several databases, whose points would be mixed. "
                    "Export each by itself, with -database."
                )
        has_headings = has_headings or _HEADING in text
        yield text
    if definitions > 1 and not has_headings:
        raise DataError(
            "This export has several retention policies, and does not say which points are whose. "
            "Export each by itself, with -retention."
        )


def headings(body: bytes) -> Iterator[PolicyHeading]:
    """Yields each line of `body` that begins with `# CONTEXT-RETENTION-POLICY:`.

    Lines are counted from 1. Such a line may be part of a string field that spans lines, which the
    caller must rule out.
    """
    line, counted_to = 1, 0
    for found in _POLICY.finditer(body):
        offset = found.start()
        if offset == 0 or body[offset - 1] == ord("\n"):
            line += body.count(b"\n", counted_to, offset)
            counted_to = offset
            yield PolicyHeading(line, offset, found[1].decode().strip() or DEFAULT_POLICY)
