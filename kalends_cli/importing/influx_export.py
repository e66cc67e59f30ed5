"""What `influx_inspect export` writes: line protocol, below statements that define its database."""

import re
from collections.abc import Iterable, Iterator

from kalends.errors import DataError

FIRST_WORDS = "# INFLUXDB EXPORT"
_END_OF_DEFINITIONS = "# DML"
_DEFINITION = re.compile(r"^(?=CREATE DATABASE )", re.MULTILINE)


def as_line_protocol(blocks: Iterable[str]) -> Iterator[str]:
    """An export's definition becomes a comment, so lines keep their numbers. Other text is kept."""
    is_above_points, definitions = False, 0
    for number, text in enumerate(blocks):
        if is_above_points or (number == 0 and text.startswith(FIRST_WORDS)):
            above, end, points = text.partition(_END_OF_DEFINITIONS)
            above, count = _DEFINITION.subn("# ", above)
            text, is_above_points, definitions = above + end + points, not end, definitions + count
            if definitions > 1:
                raise DataError(
                    "This export has several databases or retention policies, whose points would "
                    "be mixed. Export each by itself, with -database and -retention."
                )
        yield text
