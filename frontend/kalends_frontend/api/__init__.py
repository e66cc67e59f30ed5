"""The frontend's three interfaces: `http`, `grpc` and `postgres`.

Each takes a request through `admission`, decodes it, has `statements` or `ingest` do the work, and
encodes the result with `formats`.
"""
