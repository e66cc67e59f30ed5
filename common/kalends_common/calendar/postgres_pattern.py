"""Turns a PostgreSQL template such as `YYYY-MM-DD HH24:MI:SS` into a regular expression.

It is as lenient as PostgreSQL: any separator stands for any other, a number may lack its leading
zeros, and a text may stop before the time of day or go on past the template's end.
"""

import re

from kalends.errors import SemanticError
from kalends_common.calendar.captures import MONTH_NAME, SHORT_MONTH_NAME, exactly
from kalends_common.calendar.gregorian import WEEKDAY_NAMES

_SIGNED_HOURS = r"(?P<offset_sign>[+-])(?P<offset_hour>1[0-5]|0?\d)"
_OFFSET_MINUTES = r"(?P<offset_minute>[0-5]\d)"
_OFFSET = f"(?P<offset>(?i:Z|UTC|GMT)|{_SIGNED_HOURS}(?::?{_OFFSET_MINUTES})?)"
_CLOCK_HOUR = r"(?P<clock_hour>1[0-2]|0?[1-9])"
_HALF = r"(?i:a\.?m\.?|(?P<afternoon>p\.?m\.?))"
_FRACTION = r"(?P<fraction>\d{{1,{}}})"

# What each keyword sets, and the expression that reads it.
_KEYWORDS = {
    "YYYY": ("year", r"(?P<year>\d{4})"),
    "YY": ("year", r"(?P<year_near_2020>\d\d)"),
    "MONTH": ("month", MONTH_NAME),
    "MON": ("month", SHORT_MONTH_NAME),
    "MM": ("month", r"(?P<month>\d\d?)"),
    "DD": ("day", r"(?P<day>\d\d?)"),
    "DAY": ("weekday", f"(?i:{'|'.join(WEEKDAY_NAMES)})"),
    "DY": ("weekday", f"(?i:{'|'.join(name[:3] for name in WEEKDAY_NAMES)})"),
    "HH24": ("hour", r"(?P<hour>\d\d?)"),
    **dict.fromkeys(("HH12", "HH"), ("hour", _CLOCK_HOUR)),
    **dict.fromkeys(("AM", "PM", "A.M.", "P.M."), ("half of the day", _HALF)),
    "MI": ("minute", r"(?P<minute>\d\d?)"),
    "SS": ("second", r"(?P<second>\d\d?)"),
    "MS": ("fraction", _FRACTION.format(3)),
    "US": ("fraction", _FRACTION.format(6)),
    **{f"FF{digits}": ("fraction", _FRACTION.format(digits)) for digits in range(1, 10)},
    "TZH": ("offset", f"(?P<offset>{_SIGNED_HOURS})"),
    "TZM": ("offset's minutes", _OFFSET_MINUTES),
    **dict.fromkeys(("OF", "TZ"), ("offset", _OFFSET)),
}
_OF_THE_DATE = ("year", "month", "day")
# The first three would otherwise pass for shorter keywords and a remainder.
_LONGEST_FIRST = ("DDD", "SSSS", "YYY(?!Y)", *map(re.escape, sorted(_KEYWORDS, key=len)[::-1]))
_TOKEN = re.compile(
    rf'"(?P<quoted>[^"]*)"|(?:FM)?(?P<keyword>{"|".join(_LONGEST_FIRST)})(?P<ordinal>TH)?'
    r'|(?P<separators>(?:[^\w"]|_)+)|(?P<other>\w+|")',
    re.IGNORECASE,
)
# As few as will do, so that an offset keeps its sign; but no number is cut in two.
_SEPARATORS = r"(?:\b|[^\pL\pN]+?)"


def postgres_expression(pattern: str) -> str:
    expression, optional_parts = "", 0
    seen = set[str]()
    for token in _TOKEN.finditer(pattern):
        if seen.issuperset(_OF_THE_DATE):
            expression += "(?:$|"
            optional_parts += 1
        if token["quoted"] is not None:
            expression += exactly(token["quoted"])
        elif token["separators"]:
            expression += _SEPARATORS
        else:
            field, group = _keyword(pattern, token)
            if field in seen:
                raise SemanticError(
                    f"The pattern {pattern!r} is read as PostgreSQL's, and gives the {field} "
                    "twice. Give each field once; MM is the month and MI the minute."
                )
            seen.add(field)
            expression += rf"\s*{group}" + ("(?i:st|nd|rd|th)" if token["ordinal"] else "")
    if "year" not in seen:
        raise SemanticError(
            f"The pattern {pattern!r} is read as PostgreSQL's, and has no year. Add YYYY, or "
            "write a Java pattern, in which mm needs an hour."
        )
    if "half of the day" in seen:
        expression = expression.replace(_KEYWORDS["HH24"][1], _CLOCK_HOUR)
    return rf"^{expression}{')' * optional_parts}(?s:\D.*)?$"


def _keyword(pattern: str, token: re.Match[str]) -> tuple[str, str]:
    known = _KEYWORDS.get((token["keyword"] or "").upper())
    if known is None:
        raise SemanticError(
            f"The pattern {pattern!r} is read as PostgreSQL's, and has the unknown field "
            f"{token[0]}. Use {', '.join(_KEYWORDS)}, and put other text in double quotes."
        )
    return known
