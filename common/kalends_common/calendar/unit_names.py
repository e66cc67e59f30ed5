"""The words for units of time, so that INTERVAL, `date_trunc` and `extract` spell them alike."""

_SPELLINGS = {
    "century": "centuries",
    "decade": "decades",
    "year": "years yr yrs y",
    "quarter": "quarters",
    "month": "months mon mons mo",
    "week": "weeks w cw",
    "day": "days d cd",
    "hour": "hours hr hrs h",
    "minute": "minutes min mins m",
    "second": "seconds sec secs s",
    "millisecond": "milliseconds msec msecs ms",
    "microsecond": "microseconds usec usecs us",
    "nanosecond": "nanoseconds nsec nsecs ns",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}

UNIT_MONTHS = {"century": 1_200, "decade": 120, "year": 12, "quarter": 3, "month": 1}
UNIT_DAYS = {"week": 7, "day": 1}
UNIT_NANOS = {
    "hour": 3_600 * 10**9,
    "minute": 60 * 10**9,
    "second": 10**9,
    "millisecond": 10**6,
    "microsecond": 10**3,
    "nanosecond": 1,
}


def unit_name(word: str) -> str:
    """The singular, lower-case name of a unit. Any other word is only put in lower case."""
    word = word.strip().lower()
    return _UNITS.get(word, word)
