"""JSON documents, errors and warnings as HTTP responses and headers."""

import json
from collections.abc import Sequence

from starlette.responses import Response

from kalends.errors import BusyError, Error

RETRY_AFTER = {"Retry-After": "1"}

_MAX_HEADER_LENGTH = 1_000


def json_response(document: object, status: int = 200) -> Response:
    text = json.dumps(document, ensure_ascii=False) + "\n"
    return Response(text.encode(errors="replace"), status, media_type="application/json")


def error_response(error: Error, /, **more: object) -> Response:
    """Returns an error as JSON. `more` adds fields to the object, or replaces its `error`."""
    document = {"error": {"code": error.code, "message": error.message}, **more}
    response = json_response(document, error.http_status)
    if isinstance(error, BusyError):
        response.headers.update(RETRY_AFTER)
    return response


def warning_headers(warnings: Sequence[str]) -> dict[str, str]:
    """Returns the header `Kalends-Warning`, or no header if there are no warnings."""
    return {"Kalends-Warning": header_text(" ".join(warnings))} if warnings else {}


def header_text(text: str) -> str:
    """Returns the text as short, printable ASCII, so that a name in it cannot end the header."""
    return text.encode("unicode_escape")[:_MAX_HEADER_LENGTH].decode().strip()
