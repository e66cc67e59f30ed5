"""Holds random derived tables equal to their plain SELECT, under random changes."""

import argparse
import sys
import traceback
from collections import Counter

from tests.sql.derived_model import server
from tests.sql.derived_model.model import Model

_MOST_LEFT_ASIDE = 0.15
_MOST_REFUSED = 0.1
_SEEDS_TO_JUDGE_BY = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="how many seeds to play")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", type=int, nargs="+", help="the seeds to play instead")
    flags = parser.parse_args()
    seeds = flags.only or range(flags.first, flags.first + flags.seeds)
    tally, failed = Counter(), []
    with server.running() as node:
        for seed in seeds:
            model = Model(node, seed, tally)
            try:
                model.play()
                print(f"Seed {seed} passed.", flush=True)
            except Exception:
                failed.append(seed)
                print(f"Seed {seed} failed after these statements:")
                print(*model.statements, traceback.format_exc(), sep=";\n", flush=True)
        if failed:
            print(node.log.read_text()[-20_000:], file=sys.stderr)
    print(", ".join(f"{count:,} {what}" for what, count in sorted(tally.items())))
    if failed:
        sys.exit(f"These seeds failed: {' '.join(map(str, failed))}")
    if len(seeds) >= _SEEDS_TO_JUDGE_BY:
        left_aside = tally["rows that expiry may leave"] + tally["rows not checked"]
        assert left_aside <= _MOST_LEFT_ASIDE * tally["rows"]
        assert tally["bodies refused"] <= _MOST_REFUSED * tally["bodies"]
    print(f"All {len(seeds)} seeds passed.")


if __name__ == "__main__":
    main()
