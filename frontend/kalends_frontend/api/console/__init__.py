"""The console: a page of static files that asks `POST /sql` for all that it shows."""

from kalends_frontend.api.console.files import routes

__all__ = ["routes"]
