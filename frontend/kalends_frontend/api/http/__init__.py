"""The routes that a frontend adds to `kalends_common.http`: `sql`, `influx` and the `console`."""


def no_route_message(path: str) -> str:
    """Returns the message of a frontend's 404."""
    return f"There is no route {path!r}. POST SQL to /sql, or line protocol to /write."
