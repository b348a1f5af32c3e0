import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks.verdicts.cases import GROUPS
from benchmarks.verdicts.judging import RULES, Fault, Result, judge

SEEDS = (101, 102, 103, 104)  # the model was worked out on seeds below 100
TINY = "tiny shapes"


def _rows(title: str, right: list[Result], faults: list[Fault]) -> Iterator[str]:
    shown = [fault for fault in faults if fault.shows]
    for rule, name in enumerate(RULES):
        rejected = sum(result.answers[rule] == "rejects" for result in right)
        accepted = sum(fault.alone.answers[rule] == "accepts" for fault in shown)
        figures = len(right), rejected, len(shown), accepted, sum(fault.escapes(rule) for fault in shown)
        yield f"| {title} | {name} | {' | '.join(f'{figure:,}' for figure in figures)} |"


def _tally(results: Iterable[Result], by_case: bool) -> str:
    counts = Counter(
        f"{result.case if by_case else result.case.partition('/')[0]}: {result.kernel}" for result in results
    )
    return "; ".join(f"{name} ({count})" for name, count in counts.most_common()) or "none"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts")
    parser.add_argument("groups", nargs="*", metavar="ROW", help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    print(
        "| cases | rule | right | rejected | faulty | accepted | accepted with probes |\n" + "|---" * 7 + "|"
    )
    right, faults = dict[str, list[Result]](), dict[str, list[Fault]]()
    with ProcessPoolExecutor() as pool:
        jobs = {
            group: [pool.submit(judge, entry, seed) for seed in arguments.seeds for entry in GROUPS[group]]
            for group in arguments.groups or GROUPS
        }
        for group, own in jobs.items():
            right[group] = [result for job in own for result in job.result()[0]]
            faults[group] = [fault for job in own for fault in job.result()[1]]
            print(*_rows(group, right[group], faults[group]), sep="\n", flush=True)
    all_right, all_faults = sum(right.values(), []), sum(faults.values(), [])  # noqa: RUF017
    print(*_rows("**all**", all_right, all_faults), sep="\n", end="\n\n")
    for answer, word in (("rejects", "rejected"), ("declines", "INCONCLUSIVE")):
        print(f"- Right outputs {word}: {_tally((r for r in all_right if r.answers[0] == answer), True)}.")
    highest = max(all_right, key=lambda result: result.score or 0)
    print(f"- The highest score of a right output: {highest.score:.2f}, {highest.case}: {highest.kernel}.")
    foreign = sum(result.kernel.startswith(("torch", "onnxruntime", "transformers")) for result in all_right)
    print(f"- Right outputs from torch, onnxruntime and transformers: {foreign:,}.")
    for group, own_faults in faults.items():
        if escaped := [fault.alone for fault in own_faults if fault.shows and fault.escapes(0)]:
            print(f"- Accepted with probes, {group}: {_tally(escaped, group != TINY)}.")
    hidden = [fault.alone for fault in all_faults if not fault.shows]
    print(f"- Not counted, since they change no byte on any probe: {len(hidden):,} faults.")


if __name__ == "__main__":
    main()
