"""The gRPC service of a config node, and the checks that a request passes before it is logged."""
