"""`GET /metrics` on a frontend."""

from starlette.requests import Request
from starlette.responses import Response

from kalends_common.cluster.member import Member
from kalends_common.http.access import UserRoute, principal_of
from kalends_common.monitoring.metrics import MEDIA_TYPE, scrape


def metrics_route(member: Member) -> UserRoute:
    # Not async, so that Starlette runs it off the event loop.
    def metrics(request: Request) -> Response:
        return Response(scrape(principal_of(request), member.catalog), media_type=MEDIA_TYPE)

    return UserRoute("/metrics", metrics)
