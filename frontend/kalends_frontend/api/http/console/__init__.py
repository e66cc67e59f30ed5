"""The web console: the files in `static/`, which ask `POST /sql` for all that they show."""

import hashlib
from importlib.resources import files
from importlib.resources.abc import Traversable

from starlette.responses import Response

from kalends_common.http.routes import OpenRoute, Request

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to turn any string into markup, whatever a script asks.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Checked on each load, so that an upgrade cannot leave a browser with a mix of releases.
    "Cache-Control": "no-cache",
}


def routes() -> list[OpenRoute]:
    """Returns a route for each file, so that no request ever names a path on disk."""
    return [
        _route(file, _MEDIA_TYPES[ending])
        for file in (files(__package__) / "static").iterdir()
        if (ending := file.name.rpartition(".")[2]) in _MEDIA_TYPES
    ]


def _route(file: Traversable, media_type: str) -> OpenRoute:
    content = file.read_bytes()
    headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    return OpenRoute("/" if file.name == "index.html" else f"/console/{file.name}", serve)
