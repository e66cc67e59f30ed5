"""The words that SQL reserves and the names that `SET` accepts, for a shell to complete."""

from kalends_frontend.settings import NAMES as SETTING_NAMES
from kalends_frontend.sql.parser.base import RESERVED

__all__ = ["RESERVED", "SETTING_NAMES"]
