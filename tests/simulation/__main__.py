"""The long simulation: python -m tests.simulation [--every N] [faults] [rewinds] [damage] [kills]"""

import argparse
from collections import Counter
from itertools import product

from tests.postgres import server
from tests.simulation.damage import check_every_byte
from tests.simulation.faults import scenarios
from tests.simulation.going_back import ACTIONS, going_back
from tests.simulation.kills import check_kills

SEEDS = range(8)
KILLS_EACH = 4, 26  # Projects, and kills in each.


def faults(every):
    counts = Counter()
    for scenario in (scenario for seed in SEEDS for scenario in scenarios(seed, every)):
        scenario.check()
        counts[scenario.fault] += 1
    print(f"{counts.total()} fault scenarios hold: {dict(counts)}", flush=True)


def rewinds(every):
    for action, in_the_lake in product(ACTIONS, (False, True)):
        count = len([scenario.check() for scenario in going_back(action, in_the_lake, every)])
        print(f"{count} fault scenarios hold for {action}, in {'Iceberg' if in_the_lake else 'DuckDB'}", flush=True)


def damage(every):
    for is_sealed in (False, True):
        print(
            f"{check_every_byte(is_sealed, recovers_every=10 * every)} spoiled logs hold; sealed: {is_sealed}",
            flush=True,
        )


def kills(every):
    projects, each = max(KILLS_EACH[0] // every, 1), KILLS_EACH[1]
    for iceberg in (False, True):
        counts = sum((check_kills(seed, each, iceberg) for seed in range(projects)), Counter())
        print(f"{projects * each} kills hold in {'Iceberg' if iceberg else 'DuckDB'}: {dict(counts)}", flush=True)
    with server.running() as postgres:
        counts = Counter()
        for seed in range(projects):
            postgres.execute(f"create database kills_{seed}")
            counts += check_kills(seed, each, server=postgres, url=postgres.url(f"kills_{seed}"))
        print(f"{projects * each} kills hold in PostgreSQL: {dict(counts)}", flush=True)


parser = argparse.ArgumentParser()
parser.add_argument("--every", type=int, default=1, metavar="N", help="take one case in N")
parser.add_argument("parts", nargs="*")
arguments = parser.parse_args()
for part in (faults, rewinds, damage, kills):
    if part.__name__ in arguments.parts or not arguments.parts:
        part(arguments.every)
