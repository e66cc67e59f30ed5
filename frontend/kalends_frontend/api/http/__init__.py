"""The routes that a frontend adds to `kalends_common.http`: `sql`, `influx` and the `console`."""


def no_route_message(path: str) -> str:
    """Returns the error text for a request to a path that the frontend does not serve."""
    return f"There is no route {path!r}. POST SQL to /sql, or line protocol to /write."
