"""`python -m benchmarks.publish DIR` writes saved figures into the manual, and draws its chart.

A page takes them between `<!-- name -->` and `<!-- /name -->`. A part with none is left alone.
"""

import argparse
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, chart, figures, report

_PAGES = ("benchmarks.md", "trials.md")
_CHART = "benchmarks.svg"
_PART = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)


def publish(saved: Path, docs: Path) -> None:
    parts = {name: report.findings(name, found) for name, found in figures.findings(saved).items()}
    comparisons = figures.comparisons(saved)
    if not (parts or comparisons):
        raise BenchmarkError(f'{saved} has no figures. Run make bench ARGS="--save {saved}".')
    by_workload = {report.any_of(each).workload: each for each in comparisons}
    if comparisons:
        panels = {name: report.advantages(c) for name, c in by_workload.items() if "Kalends" in c}
        (docs / _CHART).write_text(chart.svg(panels), encoding="utf-8")
        parts |= {
            "targets": report.verdicts(comparisons),
            "chart": f"![How many times better Kalends is than each peer]({_CHART})",
            "figures": "\n\n".join(
                [report.setting(comparisons), *map(report.matrices, comparisons)]
            ),
            "wins": report.peers_wins(comparisons),
        }
    for name in _PAGES:
        page = docs / name
        page.write_text(_filled(page.read_text(encoding="utf-8"), parts), encoding="utf-8")


def _filled(text: str, parts: Mapping[str, str]) -> str:
    return _PART.sub(lambda m: f"{m[1]}\n{parts[m[2]]}\n\n{m[3]}" if m[2] in parts else m[0], text)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.publish", description="Write saved figures into the manual."
    )
    parser.add_argument("saved", type=Path, metavar="DIR", help="what --save was given")
    try:
        publish(parser.parse_args().saved, ROOT / "docs")
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
