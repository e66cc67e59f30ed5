"""`python -m benchmarks.publish DIR` writes saved figures into the README and the manual.

A page takes them between `<!-- name -->` and `<!-- /name -->`. A part with none is left alone.
"""

import argparse
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, chart, figures, report

PAGES = ("README.md", "docs/benchmarks.md", "docs/trials.md")
_CHART = "benchmarks.svg"
_PART = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)


def publish(saved: Path, root: Path) -> None:
    """Fills the pages of the repository at `root`, all from the same saved runs."""
    parts = {name: report.findings(name, found) for name, found in figures.findings(saved).items()}
    workloads = figures.workloads(saved)
    if not (parts or workloads):
        raise BenchmarkError(f'{saved} has no figures. Run make bench ARGS="--save {saved}".')
    if workloads:
        panels = {name: report.advantages(repeats) for name, repeats in workloads.items()}
        (root / "docs" / _CHART).write_text(chart.svg(panels), encoding="utf-8")
        parts |= {
            "headlines": report.headlines(workloads),
            "targets": report.verdicts(workloads),
            "chart": f"![How many times better Kalends is than each peer]({_CHART})",
            "figures": "\n\n".join(
                [report.setting(workloads), *map(report.matrices, workloads.values())]
            ),
            "wins": report.peers_wins(workloads),
        }
    for name in PAGES:
        page = root / name
        page.write_text(_filled(page.read_text(encoding="utf-8"), parts), encoding="utf-8")


def _filled(text: str, parts: Mapping[str, str]) -> str:
    return _PART.sub(lambda m: f"{m[1]}\n{parts[m[2]]}\n\n{m[3]}" if m[2] in parts else m[0], text)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.publish", description="Write saved figures into the manual."
    )
    parser.add_argument("saved", type=Path, metavar="DIR", help="what --save was given")
    try:
        publish(parser.parse_args().saved, ROOT)
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
