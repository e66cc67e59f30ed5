"""How the names of databases, tables and columns are matched, quoted and checked.

A name matches exactly if it can, and otherwise in any letter case if that is unambiguous.
"""

import difflib
from collections.abc import Collection, Iterable

from kalends.errors import SemanticError
from kalends_common.limits import Limits


def match(name: str, known: Collection[str]) -> str | None:
    """Returns the one of `known` that `name` means, or None if none matches.

    An exact match wins. Otherwise letter case is ignored, and several matches raise
    `SemanticError`.
    """
    if name in known:
        return name
    folded = name.casefold()
    found = sorted({other for other in known if other.casefold() == folded})
    if len(found) > 1:
        choices = " or ".join(map(quote, found))
        raise SemanticError(f"{quote(name)} is ambiguous. Write it exactly: {choices}.")
    return found[0] if found else None


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """Returns advice for an unknown name: the nearest known one, or else `otherwise`."""
    by_folded = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(name[:100].casefold(), by_folded, n=1)
    return f"Did you mean {quote(by_folded[near[0]])}?" if near else otherwise


def quote(name: str) -> str:
    """Returns the name in double quotes, as SQL would need it written."""
    return '"' + name.replace('"', '""') + '"'


def check(name: str, limits: Limits) -> None:
    """Raises if the name is empty, holds a NUL or is too long to be created."""
    if not name or "\0" in name:
        raise SemanticError("A name cannot be empty or hold a NUL character. Choose another.")
    what = f"The length of the name {quote(name[:40] + '...')}"
    limits.check("max_name_bytes", len(name.encode()), what, "Shorten it")
