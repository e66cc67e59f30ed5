"""What the seeded simulations share: the error for a broken promise, and their command line."""

import argparse
import sys
import time


class BrokenPromiseError(AssertionError):
    """A simulation saw something that the product promises will never happen."""


def run_seeds(simulate, description, counted):
    """Runs `simulate` on the seeds that the command line asks for, and exits at a broken promise.

    `simulate(seed)` returns how many things it checked, and `counted` is their name, in the plural.
    """
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    options = parser.parse_args()
    started = time.process_time()
    try:
        count = sum(map(simulate, range(options.first, options.first + options.seeds)))
    except BrokenPromiseError as error:
        sys.exit(str(error))
    spent = time.process_time() - started
    print(f"{options.seeds:,} seeds and {count:,} {counted} passed in {spent:.1f} s of CPU")
