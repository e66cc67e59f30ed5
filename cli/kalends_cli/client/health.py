"""Asks a node of any role whether it serves, by gRPC's health check, which needs no credentials."""

import os
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from kalends_common.access.security import trusted

_TIMEOUT_S = 2.0
_OPTIONS = [("grpc.enable_http_proxy", 0)]


def is_serving(address: str) -> bool | None:
    """Returns whether the node at a gRPC address serves, or None if it does not answer.

    TLS is used if the environment would give it to a node.
    """
    if certificate := os.environ.get("KALENDS_TLS_CERT"):
        authority = os.environ.get("KALENDS_TLS_CA")
        roots = trusted(Path(certificate), Path(authority) if authority else None)
        channel = grpc.secure_channel(
            address, grpc.ssl_channel_credentials(roots.encode()), _OPTIONS
        )
    else:
        channel = grpc.insecure_channel(address, _OPTIONS)
    with channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            status = check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_S).status
        except grpc.RpcError:
            return None
    return bool(status == health_pb2.HealthCheckResponse.SERVING)
