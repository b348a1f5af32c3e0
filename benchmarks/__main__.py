"""`python -m benchmarks [SUITE...]`: the figures of docs/performance.md."""

import argparse

from benchmarks import cost, goldens, harness, kernels, page, pipeline, serving
from kernelgold.machine.hardware import cpu_name
from kernelgold.system.blocks import thread_count

SUITES = {
    suite.__name__.partition(".")[2]: suite.measure
    for suite in (goldens, kernels, pipeline, harness, serving, cost, page)
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default")
names = parser.parse_args().suites or list(SUITES)
if unknown := set(names) - SUITES.keys():
    parser.error(f"no such suite: {', '.join(unknown)}")

print(f"{thread_count()} cores of {cpu_name()}")
for name in names:
    print(f"\n| {name} | measured | target | met |\n|---|---|---|---|")
    for work, measured, target, met in SUITES[name]():
        print(f"| {work} | {measured} | {target} | {'yes' if met else 'NO'} |", flush=True)
