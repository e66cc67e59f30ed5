"""The manual, read as Markdown: each page's examples, with what it says that they print."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(
    r"""^(?P<indent>\ *)(?P<fence>`{3,}|~{3,})(?P<language>[^\n]*)\n
        (?P<code>.*?)^(?P=indent)(?P=fence)\ *(?:\n|\Z)
      | (?P<table>(?:^\|[^\n]*(?:\n|\Z))+)""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_OUTPUT_LANGUAGES = ("text", "json")
_COLUMN_OF_EXAMPLES = "Kalends SQL"


@dataclass
class Example:
    place: str
    language: str
    code: str
    output: str | None = None
    """What the page shows right below it. `…` stands for anything within a line."""


class Page:
    def __init__(self, path: Path):
        self.path, self.name, self.text = path, path.name, path.read_text(encoding="utf-8")
        self.prose = _BLOCK.sub(lambda block: block["table"] or "", self.text)

    def examples(self) -> list[Example]:
        """Every fenced block that is not output, and each cell of a column "Kalends SQL".

        Output is a `text` or `json` block, or a table of result columns, right below an example.
        """
        found: list[Example] = []
        last_end = 0
        for block in _BLOCK.finditer(self.text):
            line = 1 + self.text.count("\n", 0, block.start())
            follows = last_end and not self.text[last_end : block.start()].strip()
            last_end = 0
            if block["table"]:
                header, _, *rows = map(_cells, block["table"].splitlines())
                if follows and all(re.fullmatch(r"`\w+`", name) for name in header):
                    found[-1].output = _as_printed(header, rows)
                elif _COLUMN_OF_EXAMPLES in header:
                    column = header.index(_COLUMN_OF_EXAMPLES)
                    found += [
                        Example(f"{self.name}:{n}", "sql", row[column].strip("`"))
                        for n, row in enumerate(rows, line + 2)
                    ]
            elif follows and block["language"] in _OUTPUT_LANGUAGES:
                found[-1].output = block["code"]
            else:
                found.append(Example(f"{self.name}:{line}", block["language"], block["code"]))
                last_end = block.end()
        return found

    def links(self) -> list[str]:
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", self.prose))

    def anchors(self) -> set[str]:
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.+)$", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}

    def code_spans(self) -> list[str]:
        return re.findall(r"`([^`\n]+)`", self.prose)


def _cells(row: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def _as_printed(header: list[str], rows: list[list[str]]) -> str:
    names, *lines = (" ".join(cell.strip("`") for cell in row) for row in (header, *rows))
    return "\n".join([names, "─…", *lines, f"({len(rows)} row…)"])


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
