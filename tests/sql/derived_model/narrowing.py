"""Narrows each rule of reach in turn, and fails unless the model then finds a wrong row.

For each rule it plays single tables of the first seeds, those that the rule could matter to, until
one fails. Those tables must then pass with no rule narrowed.
"""

import argparse
import re
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from kalends.errors import Error
from tests.sql.derived_model import bodies, server
from tests.sql.derived_model.model import Model
from tests.sql.derived_model.narrowed_rules import RULES

_SEEDS = (range(2_000), range(2_000, 40_000))
"""The later seeds are drawn only for a rule that few bodies need."""
_MOST_TRIES = 30


class Trial(NamedTuple):
    """One derived table of one seed."""

    seed: int
    name: str

    def play(self, node):
        Model(node, self.seed, Counter()).play(only=self.name)


@cache
def definitions_of(seeds):
    """Returns the tables of some seeds that read no other derived table, by their trials."""
    drawn = ((seed, each) for seed in seeds for each in bodies.definitions(seed))
    return {Trial(seed, each.name): each for seed, each in drawn if each.upstream is None}


def trials_for(rule, definitions):
    """Returns the trials that might catch a rule: plain bodies with short windows come first."""

    def promise(trial):
        body, schedule = definitions[trial].body, definitions[trial].schedule
        if schedule:
            return False, body.sql.count("SELECT"), schedule.every.most_s
        is_stored_by_time = body.form == "buckets" and body.rows.has_own_time
        return not is_stored_by_time, body.sql.count("SELECT"), body.rows.ahead_s

    found = (t for t, each in definitions.items() if re.search(rule.bodies, each.create))
    return sorted(found, key=promise)[:_MOST_TRIES]


def first_to_catch(node, trials):
    """Returns the first trial that finds a wrong row and its number, or None."""
    for number, trial in enumerate(trials, start=1):
        try:
            with suppress(Error):  # A statement that fails says nothing of the model's checks.
                trial.play(node)
        except AssertionError:
            return trial, number
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="?", default="", help="a pattern for the rules' names")
    parser.add_argument("--tries", type=int, default=_MOST_TRIES, help="trials for each rule")
    flags = parser.parse_args()
    caught, missed = set(), []
    with server.running() as node:
        for name in (name for name in RULES if re.search(flags.rules, name)):
            server.narrow(node, name)
            rounds = (trials_for(RULES[name], definitions_of(seeds)) for seeds in _SEEDS)
            if found := first_to_catch(node, islice(chain.from_iterable(rounds), flags.tries)):
                trial, tries = found
                caught.add(trial)
                print(
                    f"{name}: caught by seed {trial.seed}, {trial.name}, in try {tries}", flush=True
                )
            else:
                missed.append(name)
                print(f"{name}: NOT CAUGHT", flush=True)
        server.narrow(node, "")
        for trial in sorted(caught):
            trial.play(node)
    if missed:
        sys.exit(f"The model missed {len(missed)} of the narrowed rules.")
    print("The model caught every narrowed rule, with tables that pass when none is narrowed.")


if __name__ == "__main__":
    main()
