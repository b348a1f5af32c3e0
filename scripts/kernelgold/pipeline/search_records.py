"""What a search depends on, whether it is stale, and its row in the reports."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypedDict

from kernelgold.building.tree import build_for
from kernelgold.checking.verdict import FORMAT as VERDICT_FORMAT
from kernelgold.checking.verdict import Device, Environment, VerdictRecord
from kernelgold.config.kernel import Kernel
from kernelgold.config.searches import Search, built_fields, search_folder, with_usual_data
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case, Family, generated
from kernelgold.operator.names import parse_case
from kernelgold.pipeline.ledger import Key, Ledger
from kernelgold.pipeline.targets import Run
from kernelgold.reporting.rows import Row
from kernelgold.running.launch import card_count
from kernelgold.search.outcome import FORMAT, Outcome
from kernelgold.search.space import Space
from kernelgold.search.start import ordinary_case
from kernelgold.system.digests import digest
from kernelgold.system.errors import Refusal
from kernelgold.system.files import read_json
from kernelgold.system.paths import SEARCH_OUTCOME
from kernelgold.watching.receipts import read_receipt


class SearchFacts(TypedDict):
    node: str  # the host, if a cluster chose it
    machine: str  # a digest of its hardware and cards


def asked_of(settings: Settings, family: Family, kernel: Kernel) -> Search:
    return Search.read(family, settings.searches[family.name], kernel)


def _starts(settings: Settings, family: Family, kernel: Kernel, held: list[str]) -> list[Case]:
    """A listed case for each set of values that the held fields have."""
    names = settings.content.get("listed", {}).get(family.name, ()) if held else ()
    cases = (with_usual_data(generated(parse_case(family, name)), kernel) for name in names)
    by_values = {
        digest([case.values[name] for name in held]): case
        for case in cases
        if not kernel.why_unsupported(case)
    }
    return list(by_values.values())


def space_of(settings: Settings, family: Family, kernel: Kernel) -> Space:
    limits = asked_of(settings, family, kernel).limits
    held = [name for name in built_fields(family, kernel) if all(rule.field != name for rule in limits.rules)]
    return Space(family, kernel, limits, _starts(settings, family, kernel, held), held)


@cache
def cases_to_build(settings: Settings, run: Run) -> list[Case]:
    """Those whose builds Snakemake makes for a search. If no case fits, its step says so."""
    family, kernel = run.case.family, settings.kernel(run.case.family.name, run.kernel)
    with suppress(Refusal):
        if kernel.source:
            space = space_of(settings, family, kernel)
            return list(space.starts) or [with_usual_data(ordinary_case(space), kernel)]
    return []


def receipt_of(run: Run) -> Path:
    return search_folder(run.case.family.name, run.kernel) / "search.receipt"


def key_of(ledger: Ledger, run: Run) -> Key:
    settings, family = ledger.settings, run.case.family
    kernel, cases = settings.kernel(family.name, run.kernel), cases_to_build(settings, run)
    programs = [ledger.program_key(case, kernel) for case in cases or [run.case] * (not kernel.source)]
    key = ledger.kernel_key(family.name, kernel) | ledger.criteria_key(family.name, kernel, family.rounding)
    key |= {
        "`search`": digest(settings.searches[family.name]),
        "`tuning`": digest(kernel.tuning),
        "`timeout`": digest(kernel.timeout, kernel.has_timeout),
        "the program": digest(programs),
    }
    if built_fields(family, kernel):  # it may make builds of its own
        key["the listed cases"] = digest([case.name for case in cases])
        key["the source"] = digest(
            [ledger.build_key(own.tree) for case in cases[:1] if (own := build_for(case, kernel))]
        )
    return key


def facts_of(ledger: Ledger, run: Run) -> SearchFacts:
    kernel = ledger.settings.kernel(family := run.case.family.name, run.kernel)
    machine = digest(ledger.hardware(family, kernel), card_count(kernel, ledger.settings.devices))
    return SearchFacts(node=socket.gethostname() if "SLURM_JOB_ID" in os.environ else "", machine=machine)


def why_search(ledger: Ledger, run: Run) -> str | None:
    """Given that its builds are up to date."""
    kernel, path = ledger.settings.kernel(run.case.family.name, run.kernel), receipt_of(run)
    if reason := ledger.why(path, key_of(ledger, run), ledger.run_path(run.case, kernel)):
        return reason
    then: SearchFacts = receipt["facts"] if (receipt := read_receipt(path)) else facts_of(ledger, run)
    is_elsewhere = then["node"] not in ("", socket.gethostname())  # its hardware cannot be seen from here
    is_same = is_elsewhere or then["machine"] == facts_of(ledger, run)["machine"]
    return None if is_same else "CANN, the driver, the chip or the cards changed"


def _why_stale(ledger: Ledger, run: Run, trusts_build: bool) -> str | None:
    kernel = ledger.settings.kernel(run.case.family.name, run.kernel)
    if run.case.family.name not in ledger.settings.searches:
        return "the config has no search of this family"
    for case in [] if trusts_build else cases_to_build(ledger.settings, run):
        if (build := build_for(case, kernel)) and (reason := ledger.why_build(build)):
            return f"build: {reason}"
    return f"search: {reason}" if (reason := why_search(ledger, run)) else None


def stored_outcome(run: Run) -> Outcome | None:
    outcome: Outcome | None = read_json(receipt_of(run).with_name(SEARCH_OUTCOME), FORMAT)
    return outcome


def _as_verdict(outcome: Outcome, run: Run, kernel: Kernel) -> VerdictRecord:
    """It has no outputs of its own."""
    trial = outcome["verdict"]
    nowhere = Environment(host="", compiler=None, cann=None, driver=None, source_digest=None)
    return VerdictRecord(
        format=VERDICT_FORMAT,
        status=outcome["status"],
        reason=outcome["reason"],
        family=run.case.family.name,
        case=run.case.name,
        kernel=kernel.name,
        device=trial["device"] if trial else Device(kind=kernel.device, chip="not run", cards=[]),
        environment=trial["environment"] if trial else nowhere,
        judge=trial["judge"] if trial else "",
        outputs=[],
        rounding={},
        vendor=None,
        notes=[],
        timing=None,
        log=[],
    )


def search_row(ledger: Ledger, run: Run, trusts_build: bool = False) -> Row:
    kernel, outcome = ledger.settings.kernel(run.case.family.name, run.kernel), stored_outcome(run)
    verdict = _as_verdict(outcome, run, kernel) if outcome else None
    return Row(run.case, kernel.name, kernel.device, verdict, _why_stale(ledger, run, trusts_build), outcome)
