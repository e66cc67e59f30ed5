"""The HTTP server that every role uses: an ASGI application on uvicorn.

`server` listens and turns errors into JSON, `routes` says what a route is, `access` decides who may
use one, and `monitoring` has the two that every node serves. A frontend adds its own routes, and
`bounded` limits the connections of the other roles.
"""
