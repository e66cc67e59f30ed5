"""What a writer is told of a row that is older than its table's ttl."""

from kalends_common.calendar import Calendar
from kalends_common.catalog import names


def why_refused(table_name: str, calendar: Calendar, time: int, oldest_kept: int) -> str:
    """The rest of a sentence that begins by naming a time."""
    return (
        f"is {calendar.format(time)}, and the ttl of {names.quote(table_name)} keeps nothing "
        f"before {calendar.format(oldest_kept)}. Check the time and its unit, leave the row out, "
        "or lengthen the ttl."
    )
