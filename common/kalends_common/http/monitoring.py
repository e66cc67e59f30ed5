"""`GET /health` and `GET /metrics`, which every role serves."""

import asyncio
from collections.abc import Callable

from starlette.responses import Response

from kalends.errors import UnavailableError
from kalends_common.catalog.users import Right
from kalends_common.cluster.member import VERSION, Member
from kalends_common.http.responses import json_response
from kalends_common.http.routes import OpenRoute, Request, UserRoute
from kalends_common.http.server import HttpServer
from kalends_common.monitoring.metrics import MEDIA_TYPE, exposition


def monitoring_server(address: str, member: Member) -> HttpServer:
    """Returns the HTTP server of a config node or a datanode, which has only these two routes."""

    def check_serving() -> None:
        if member.is_starting:
            raise UnavailableError("This node is starting. Try again.")

    def no_route_message(_: str) -> str:
        return (
            f"A {member.node.role.value} serves only /health and /metrics. "
            "Send SQL and writes to a frontend."
        )

    routes = [health_route(member, check_serving), metrics_route(member)]
    return HttpServer(
        address, routes, member.authenticator, member.security, no_route_message, is_bounded=True
    )


def health_route(member: Member, check_serving: Callable[[], None], **fields: str) -> OpenRoute:
    """Returns the route `/health`, whose JSON also has `fields`.

    `check_serving` raises while the node is starting or stopping.
    """

    async def health(_: Request) -> Response:
        check_serving()
        member.check_health()
        return json_response({"name": "kalends", "status": "pass", "version": VERSION, **fields})

    return OpenRoute("/health", health)


def metrics_route(member: Member) -> UserRoute:
    """Returns the route `/metrics`. The metrics name all databases, so it needs READ on all."""

    async def metrics(request: Request) -> Response:
        request.principal.check(member.catalog, Right.READ, None)
        return Response(await asyncio.to_thread(exposition), media_type=MEDIA_TYPE)

    return UserRoute("/metrics", metrics)
