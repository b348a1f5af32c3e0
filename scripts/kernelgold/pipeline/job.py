"""`kernelgold step`: the process behind every rule, which a person can start as well."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgold.building.tree import build_for
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case
from kernelgold.operator.layout import case_or_search, search_of
from kernelgold.pipeline import steps
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger, error_file
from kernelgold.pipeline.targets import Run
from kernelgold.system.errors import ERRORS, Refusal, explain, say
from kernelgold.system.files import remove, write_whole
from kernelgold.system.paths import PASSED
from kernelgold.system.text import printable
from kernelgold.watching.journal import unwatched


@dataclass(frozen=True)
class Job:
    invocation: Invocation
    ledger: Ledger
    options: Sequence[str]
    held: Sequence[int]  # locks to keep while any process of the job lives
    log: Path | None

    @property
    def settings(self) -> Settings:
        return self.ledger.settings

    def note(self, text: str) -> None:
        if self.log:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{text}\n")

    def tell(self, text: str) -> None:
        say(text)
        self.note(text)

    def case(self, family: str, name: str) -> Case:
        return case_or_search(self.settings.families.named(family), name)

    def scratch(self) -> Path:
        return self.invocation.folder / f"work-{os.getpid()}-{os.urandom(4).hex()}"


@contextmanager
def _reporting_errors(receipt: Path) -> Iterator[None]:
    """A step that breaks down leaves no verdict, so the reports learn the cause from a file."""
    file = error_file(receipt)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, f"its process has crashed, was stopped or still runs; see {file.with_suffix('.log')}")
    try:
        yield
    except ERRORS as error:
        text = explain(error) or f"{type(error).__name__}: {error}; see {file.with_suffix('.log')}"
        write_whole(file, text.removeprefix("kernelgold: "))
        raise
    remove(file)


def _golden(job: Job, family: str, name: str) -> bool:
    case, scratch = job.case(family, name), job.scratch()
    with _reporting_errors(job.ledger.golden_receipt(case)):
        try:
            steps.golden_step(job.ledger, case, scratch)
        finally:
            remove(scratch)
    job.note(f"wrote {job.ledger.layout.golden(case)}")
    return True


def _build(job: Job, tree: str) -> bool:
    users = job.invocation.runs(f"build-{tree}", job.settings)
    builds = [build_for(case, job.settings.kernel(case.family.name, name)) for case, name in users]
    trees, targets = zip(*((build.tree, build.target) for build in builds if build), strict=True)
    failures = steps.build_step(job.ledger, trees[0], targets, job.held)
    for target in targets:
        job.note(f"BUILD_ERROR {failures[target]}" if target in failures else f"built {target}")
    return True


def _run(job: Job, family: str, name: str, kernel_name: str) -> bool:
    case, kernel, scratch = job.case(family, name), job.settings.kernel(family, kernel_name), job.scratch()
    with _reporting_errors(job.ledger.run_receipt(case, kernel)):
        try:
            facts = steps.run_step(job.ledger, case, kernel, scratch, job.held, job.invocation)
        finally:
            remove(scratch)
    if facts["not_started"]:
        job.note(f"{facts['not_started']} {facts['reason']}")
    for repeat in facts["repeats"]:
        job.note(f"ran for {repeat['wall_s']:.3f} s; the ranks' exit statuses: {repeat['statuses']}")
    return True


def _check(job: Job, family: str, name: str, kernel_name: str) -> bool:
    case, kernel = job.case(family, name), job.settings.kernel(family, kernel_name)
    with _reporting_errors(job.ledger.check_receipt(case, kernel)):
        verdict = steps.check_step(job.ledger, case, kernel)
    with unwatched():
        from kernelgold.pipeline.reports import refresh_report

        refresh_report(job.ledger, case, kernel_name)
    job.tell(printable(f"{verdict['status']} {case} on {kernel_name}  {verdict['reason']}".rstrip()))
    return True


def _search(job: Job, family: str, kernel_name: str) -> bool:
    from kernelgold.pipeline.search_records import receipt_of
    from kernelgold.pipeline.searches import search_step

    run, scratch = (
        Run(search_of(job.settings.families.named(family), kernel_name), kernel_name),
        job.scratch(),
    )
    if family not in job.settings.searches:
        raise Refusal(f"the config has no search of {family}")
    with _reporting_errors(receipt_of(run)):
        try:
            outcome = search_step(job.ledger, run, scratch, job.held)
        finally:
            remove(scratch)
    with unwatched():
        from kernelgold.pipeline.reports import refresh_report

        refresh_report(job.ledger, run.case, kernel_name)
    job.tell(
        printable(
            f"{outcome['status']} {run.case}, in {outcome['trials']:,} trials  {outcome['reason']}".rstrip()
        )
    )
    return True


@unwatched()
def _report(job: Job, family: str, name: str) -> bool:
    from kernelgold.pipeline.reports import refresh_report
    from kernelgold.reporting.rows import ACCEPTED

    rows = refresh_report(job.ledger, job.case(family, name))
    for row in rows:
        job.note(f"{row.status} on {row.kernel}")
    return all(row.status in ACCEPTED for row in rows)


@unwatched()
def _summarise(job: Job) -> bool:
    from kernelgold.pipeline.reports import publish

    asked, configured = (job.invocation.runs(purpose, job.settings) for purpose in ("asked", "configured"))
    publish(job.ledger, asked, (run.case for run in configured), job.options)
    job.note(f"summarised {len(asked)} runs that were asked for")
    return True


@unwatched()
def _gate(job: Job) -> bool:
    from kernelgold.pipeline.reports import row_of
    from kernelgold.reporting.closing_table import closing_table, passes

    runs: list[Run] = job.invocation.runs("gated", job.settings)
    rows = [row_of(job.ledger, run) for run in runs]
    job.note(table := closing_table(rows))
    if passes(rows):
        write_whole(PASSED, f"{table}\n")
    return passes(rows)


# Each with the words that follow its name.
JOBS: dict[str, tuple[Callable[..., bool], tuple[str, ...]]] = {
    "golden": (_golden, ("FAMILY", "CASE")),
    "build": (_build, ("TREE",)),
    "run": (_run, ("FAMILY", "CASE", "KERNEL")),
    "check": (_check, ("FAMILY", "CASE", "KERNEL")),
    "search": (_search, ("FAMILY", "KERNEL")),
    "report": (_report, ("FAMILY", "CASE")),
    "summarise": (_summarise, ()),
    "gate": (_gate, ()),
}


def run_job(job: Job, step: str, names: Sequence[str]) -> int:
    work, expected = JOBS[step]
    if len(names) != len(expected):
        raise Refusal(f"usage: kernelgold step {' '.join([step, *expected])}")
    try:
        return int(not work(job, *names))
    except ERRORS as error:
        message = explain(error)
        text = (
            f"{message} [{' '.join([step, '/'.join(names)]).strip()}]" if message else traceback.format_exc()
        )
        say(text)
        with suppress(OSError):
            job.note(text)
        return 1
