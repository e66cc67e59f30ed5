"""A statement as it may be shown or kept. It goes by words, so a mistyped one is safe too."""

import re

_USER = re.compile(r"\b(?:user|role)\b", re.IGNORECASE)
_PASSWORD = re.compile(r"\bpassword\b", re.IGNORECASE)
_TOKEN = re.compile(r"(kalends_[0-9a-f]{12}_)[0-9a-f]+")


def redacted(statement: str) -> str:
    if (user := _USER.search(statement)) and (found := _PASSWORD.search(statement, user.end())):
        statement = f"{statement[: found.end()]} ..."
    return _TOKEN.sub(r"\1...", statement)
