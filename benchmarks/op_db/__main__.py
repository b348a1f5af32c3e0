import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from benchmarks.op_db.sweep import NEVER, OUTCOMES, exceptions, operators, sweep

_LEAST = 0.92  # of the operators must get a right verdict


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.op_db")
    parser.add_argument("names", nargs="*", metavar="OPERATOR", help="as op_db names them; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=2, help="of each operator in each dtype")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - operators().keys():
        parser.error(f"no such operator: {', '.join(unknown)}")
    names, counts, known = arguments.names or list(operators()), Counter[str](), exceptions()
    with ProcessPoolExecutor(arguments.jobs, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        outcomes = pool.map(partial(sweep, seed=arguments.seed, samples=arguments.samples), names)
        for name, outcome in zip(names, outcomes, strict=True):
            counts[outcome.kind if outcome else "random"] += 1
            counts["measured"] += bool(outcome and outcome.kind == "right" and outcome.is_measured)
            if outcome and outcome.kind != "right":
                is_known = name in known and outcome.kind not in NEVER
                print(f"{name}: {outcome.kind}: {known[name] if is_known else outcome.detail}", flush=True)
    total = sum(counts[kind] for kind in OUTCOMES)
    print(f"\n{counts['right']} of {total} operators get a right verdict; {counts['measured']} are measured.")
    print(", ".join(f"{counts[kind]} {kind}" for kind in OUTCOMES[:-1]) + f"; {counts['random']} are random.")
    return int(counts["right"] < _LEAST * total or any(counts[kind] for kind in NEVER))


if __name__ == "__main__":
    sys.exit(main())
