"""Statements that are nearly right, which reach deeper into a parser than noise does."""

import re

_PIECE = re.compile(r"""E?'[^']*'|"[^"]*"|[$\w][\w.]*|[<>!=~:|]+|\S""")
_ODDITIES = [
    *("(", ")", "[", "]", ",", ".", "*", "-", "::", "'", '"', "/*", "\0", "é", "\\", "²", "٣"),
    *("NULL", "0", "-1", "1e999", "9" * 50, "''", "$0", "$1", "0s", "999999999y", "E'\\u'", "'{'"),
]


def mutated(chance, texts):
    """One of the texts, with a few pieces dropped, repeated, or taken from elsewhere."""
    pieces = _PIECE.findall(chance.choice(texts))
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randint(0, len(pieces))
        donor = chance.choice([_ODDITIES, pieces, _PIECE.findall(chance.choice(texts))])
        start = chance.randint(0, len(donor))
        pieces[at : at + chance.choice([0, 1, 1, 1, 3])] = donor[start:][
            : chance.choice([0, 1, 1, 1, 3])
        ]
    return " ".join(pieces)
