"""The step `search`, and a search in a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelgold.building.tree import build_for
from kernelgold.config.kernel import Kernel
from kernelgold.config.limits import Limits
from kernelgold.config.searches import Find, add_finds, finds_file, finds_of
from kernelgold.pipeline.bench import Bench
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.programs import Programs
from kernelgold.pipeline.search_records import (
    asked_of,
    cases_to_build,
    facts_of,
    key_of,
    receipt_of,
    space_of,
)
from kernelgold.pipeline.steps import reads_of_a_run, unless_edited
from kernelgold.pipeline.targets import Run
from kernelgold.search.outcome import Outcome, outcome_of, without_trials
from kernelgold.search.search import Searcher
from kernelgold.search.start import ordinary_case
from kernelgold.search.trials import CannotRun
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove, write_json
from kernelgold.system.paths import SEARCH_OUTCOME
from kernelgold.system.progress import status_line
from kernelgold.system.text import counted
from kernelgold.watching.receipts import write_receipt
from kernelgold.watching.watch import Watch

_MOST_CALLS = 2  # a trial is no measurement


def untimed(kernel: Kernel) -> Kernel:
    return replace(
        kernel, warm_up=0, calls=min(kernel.calls, _MOST_CALLS), repeat=min(kernel.repeat, _MOST_CALLS)
    )


def finds_in(searcher: Searcher) -> list[Find]:
    return [Find(own.trial.case, None if own.follows_usual else own.after) for own in searcher.findings]


def _progress(searcher: Searcher) -> str:
    text = counted(len(searcher.drawn), "trial")
    if searcher.findings:
        last = searcher.findings[-1]
        return f"{text}; {last.trial.kind} on {last.trial.case.name}" + (
            "" if last.is_smallest else ", shrinking"
        )
    return f"{text}, no failure so far" + "".join(f"; {own.case.name}" for own in searcher.drawn[-1:])


def search_with(searcher: Searcher, finds: Sequence[Find] = ()) -> tuple[Outcome, bool]:
    """And whether it is whole. After Ctrl-C it has what is known so far."""
    try:
        with status_line(lambda: _progress(searcher)):
            searcher.run(finds)
    except CannotRun as broken:
        return without_trials(
            broken.verdict["status"], str(broken), searcher.asked.seed, broken.verdict
        ), True
    except KeyboardInterrupt:
        return outcome_of(searcher, is_whole=False), False
    return outcome_of(searcher), True


def _searched(ledger: Ledger, run: Run, scratch: Path, held: Sequence[int], watch: Watch) -> Outcome:
    settings, family = ledger.settings, run.case.family
    kernel = untimed(settings.kernel(family.name, run.kernel))
    asked, made = (
        asked_of(settings, family, kernel),
        [build_for(case, kernel) for case in cases_to_build(settings, run)],
    )
    try:
        ordinary_case(space := space_of(settings, family, kernel))
    except Refusal as refusal:
        ordinary_case(
            space_of(settings, family, replace(kernel, only=Limits()))
        )  # or the search itself is wrong
        return without_trials("UNSUPPORTED", str(refusal), asked.seed)
    programs = Programs(kernel, scratch / "build", ledger, made, held)
    with Bench(settings, kernel, programs, scratch / "bench", held, watch) as bench:
        outcome, is_whole = search_with(
            searcher := Searcher(space, asked, bench), finds_of(family, kernel.name)
        )
    add_finds(finds_file(family.name, kernel.name), finds_in(searcher))
    if not is_whole:
        raise Refusal(f"the search was interrupted, after {outcome['trials']:,} trials: {outcome['reason']}")
    return outcome


def search_step(ledger: Ledger, run: Run, scratch: Path, held: Sequence[int]) -> Outcome:
    receipt, key = receipt_of(run), key_of(ledger, run)
    watch = ledger.watch(run.case, ledger.settings.kernel(run.case.family.name, run.kernel))
    for old in (receipt, file := receipt.with_name(SEARCH_OUTCOME)):
        remove(old)
    write_json(file, outcome := _searched(ledger, run, scratch, held, watch), indent=2)
    key = unless_edited(key, key_of(ledger.anew(), run))
    write_receipt(receipt, key, [file], facts_of(ledger, run), reads_of_a_run(watch))
    return outcome
