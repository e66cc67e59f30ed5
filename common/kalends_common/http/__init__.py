"""The HTTP server that every role uses: Starlette on uvicorn.

`server` listens and turns errors into JSON, `access` decides who may use a route, and `monitoring`
has the two routes that every node serves. A frontend adds its own routes, and `bounded` limits the
connections of the other roles.
"""
