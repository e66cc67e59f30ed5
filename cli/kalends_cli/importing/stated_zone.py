"""A zone that a file states apart from its times. Those are not read in another unless asked."""

import re
from collections.abc import Iterator, Sequence

from kalends.errors import DataError
from kalends_cli.importing.plan import Target
from kalends_cli.importing.survey import Shape, Survey
from kalends_common.calendar import Zone

_ZONE = re.compile(
    r"(?<![A-Za-z])(?:(?i:utc|gmt)(?: ?[+-]\d[\d:]*)?|[CEW]ES?T|MES?Z|BST|(?:[CEMP]|AE)[SD]T"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific)/[\w/-]+)(?![A-Za-z])"
)
_ZONE_WORDS = re.compile(r"(?:time|zeit)?[ _]?zone|tz|(?:utc|tz)?[ _]?offset", re.IGNORECASE)
_OFFSET = re.compile(r"[+-]\d\d:?\d\d")


def check_zone(clock: Target, surveys: Sequence[Survey], zone: Zone) -> None:
    """For a clock with local times, which no flag has said to read in `zone`."""
    for survey, stated in _statements(clock, surveys):
        if not (stated == zone.name or (zone.is_utc and stated.upper() in ("UTC", "GMT"))):
            raise DataError(
                f'The column "{survey.name}" says {stated}, but times without an offset would be '
                f"read in {zone.name}. Give their zone in --tz, as in --tz UTC, --tz +01:00 or "
                "--tz Europe/Berlin."
            )


def _statements(clock: Target, surveys: Sequence[Survey]) -> Iterator[tuple[Survey, str]]:
    for survey in clock.sources:
        if found := _ZONE.search(survey.name):
            yield survey, found[0]
    for survey in surveys:
        first = survey.first(*Shape) if _ZONE_WORDS.fullmatch(survey.name) else None
        if first and (_ZONE.fullmatch(first.text) or _OFFSET.fullmatch(first.text)):
            yield survey, first.text
