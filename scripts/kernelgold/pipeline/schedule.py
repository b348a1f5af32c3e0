"""One invocation, as Snakemake's own process sees it: from the first look at the config to the last."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernelgold.checking.verdict import FAILURES
from kernelgold.config.load import Config
from kernelgold.config.searches import finds_of
from kernelgold.operator.family import Case
from kernelgold.operator.layout import searched_kernel
from kernelgold.operator.space import SpaceBudget
from kernelgold.pipeline.invocation import Invocation, hold_workspace
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.plan import Plan
from kernelgold.pipeline.reports import (
    publish,
    remove_orphaned_reports,
    retire,
    row_of,
    rows_of,
    write_report,
)
from kernelgold.pipeline.selection import Selection
from kernelgold.pipeline.snakemake_internals import Request
from kernelgold.pipeline.targets import Run, Target, from_workspace, read_target, runs_of
from kernelgold.pipeline.triggers import Triggers
from kernelgold.pipeline.warm import start_warm_process
from kernelgold.reporting.closing_table import closing_table, passes
from kernelgold.reporting.rows import ACCEPTED
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import RESULTS, programs_file


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    text: str
    kernel_failed: bool = False


class Schedule:
    """It writes under results/ only if the request is to run."""

    def __init__(
        self, config: Config, request: Request, selection: Selection, is_built: Callable[[str], bool]
    ) -> None:
        self.config, self.request, self._selection = config, request, selection
        self.settings, self._runs_steps = config.settings, request.mode == "run"
        self.plan = Plan(Ledger(config.settings), self._is_forced, is_built if self._runs_steps else None)
        self.triggers = Triggers(may_alter_results=self._runs_steps)
        self.invocation: Invocation | None = None
        self._is_warm = False
        self._space = SpaceBudget(RESULTS)
        self._targets: dict[Target, None] = {}
        self._asked: dict[Run, None] = {}  # those that are to have a verdict
        self._gated: dict[Run, None] = {}  # those of them that must pass
        self._summarised: list[Run] | None = None
        self._searches: list[Run] = []  # among those
        self._had_goldens: list[Case] = []
        self._forces_runs = request.forces_targets

    def _is_forced(self, step: str, output: str) -> bool:
        asked = self.request
        return (
            step in asked.forced_steps
            or output in asked.forced_files
            or (step in ("run", "search") and self._forces_runs)
        )

    def begin(self, is_made_by_a_user_rule: Callable[[str], bool]) -> None:
        """Refuse all that is wrong with the command line's targets at once, and take on the rest."""
        if self.request.touches:
            raise Refusal("--touch cannot give a verdict; kernelgold goes by content, not by mtime")
        targets, problems = list[Target](), list[str]()
        paths = {word: from_workspace(word) for word in self.request.targets}
        for word, path in paths.items():
            try:
                targets += filter(None, [read_target(self.settings, path)])
            except Refusal as refusal:
                problems += [] if is_made_by_a_user_rule(word) else [f"{word}: {p}" for p in refusal.problems]
        if problems:
            raise Refusal(*problems)
        self._forces_runs &= all(target.stage == "report" for target in targets)
        for target in targets:
            self._count_space(target.case)
        for target in targets:
            self.want(target)

    def _count_space(self, case: Case) -> None:
        if (
            self.request.mode != "inspect"
            and not searched_kernel(case)
            and not self.plan.ledger.golden_receipt(case).exists()
        ):
            self._space.take(case, sum(kernel.repeat for kernel in self.settings.kernels(case.family.name)))

    def _begin_invocation(self) -> None:
        """Before any work."""
        if self._runs_steps and not self.invocation:
            hold_workspace(os.getcwd())
            retire(self.plan.ledger)
            self.invocation = Invocation.begin()
            self.plan.ledger.begun_ns = self.invocation.begun_ns
            self.invocation.freeze(self.settings, self.config.options)

    def want(self, target: Target) -> None:
        """Take on a target that Snakemake has come to, for the command line or for a rule."""
        if target in self._targets:
            return
        self._count_space(target.case)
        self._begin_invocation()
        self._targets[target] = None
        if self.request.mode == "inspect" and target.stage == "golden" and target.path.exists():
            self._had_goldens.append(target.case)
        runs = target.runs(self.settings)
        self._asked |= dict.fromkeys(runs if target.stage in ("check", "report") else ())
        self._gated |= dict.fromkeys(runs if target.stage == "report" else ())
        for run in runs:
            for name in self.plan.add(run):
                self._hand_over_tree(name)
        if self.invocation and self.request.runs_here and not self._is_warm:
            self._warm_up(self.invocation, target, runs)

    def _warm_up(self, invocation: Invocation, target: Target, runs: list[Run]) -> None:
        """At the first sign of work, so that it starts while Snakemake builds its graph."""
        if any(map(self.plan.has_work, runs)) or (target.stage == "golden" and self.plan.why(target)):
            self._is_warm = True
            start_warm_process(invocation)

    def is_wanted(self, target: Target) -> bool:
        return target in self._targets

    def _hand_over_tree(self, name: str) -> None:
        tree = self.plan.trees[name]
        self.triggers.set_for_tree(name, programs_file(name), stale=bool(tree.reason))
        if self.invocation:
            self.invocation.put_runs(f"build-{name}", tree.users.values())

    def want_tree(self, name: str) -> None:
        """For a tree that is asked for by itself."""
        if name not in self.plan.trees:
            self._begin_invocation()
            for run in (run for case in self.config.with_searches for run in runs_of(self.settings, case)):
                for build, user in self.plan.builds_of(run).items():
                    if build.tree.name == name and self.plan.add(user):
                        self._hand_over_tree(name)
        if name not in self.plan.trees:
            raise Refusal(f"no kernel of the config is built in {programs_file(name).parent}")

    def want_all(self) -> list[Run]:
        """Take on the runs that the summaries and the gate stand for."""
        is_first = self._summarised is None
        runs = self._selection.runs(self.config, self.plan.ledger) if is_first else []
        self._searches += [run for run in runs if searched_kernel(run.case)]
        found = (run for search in self._searches for run in self.found_by(search))
        runs += [
            run for run in found if self._selection.takes(run.kernel) and run not in (self._summarised or ())
        ]
        if self._summarised is None or runs:
            for run in runs:
                self._count_space(run.case)
            for run in runs:
                self.want(Target("check", *run))
            self._gated |= dict.fromkeys(runs)
            self._summarised = list(self._asked)
            if self.invocation:
                self.invocation.put_runs("gated", self._gated)
                self.invocation.put_runs("asked", self._summarised)
                self.invocation.put_runs("configured", (Run(case, "") for case in self.config.with_searches))
                if is_first and not any(map(self.plan.has_work, self._summarised)):
                    self._publish(self.plan.ledger)
        return self._summarised

    def found_by(self, search: Run) -> list[Run]:
        """So far. Snakemake asks again when the search has ended."""
        finds = finds_of(search.case.family, search.kernel)
        self.plan.ledger.forget_earlier_calls()
        return [run for find in finds for run in runs_of(self.settings, find.case)]

    def all_is_settled(self) -> bool:
        """Whether the gate would pass without any step."""
        if any(map(self.plan.has_work, self.want_all())):
            return False
        return passes([row_of(self.plan.ledger, run) for run in self._gated])

    def case_is_settled(self, case: Case) -> bool:
        """The same for one case. With no step to take, its report is brought up to date here."""
        if any(map(self.plan.has_work, runs_of(self.settings, case))):
            return False
        rows = rows_of(self.plan.ledger, case)
        if self.invocation:
            write_report(rows)
        return all(row.status in ACCEPTED for row in rows)

    def _publish(self, ledger: Ledger) -> None:
        asked = list(self._asked) if self._summarised is None else self._summarised
        publish(ledger, asked, self.config.with_searches, self.config.options)

    def _unmade(self, ledger: Ledger) -> Iterator[str]:
        """The goldens and outputs that were asked for by themselves, and are not up to date."""
        checked = {*self._asked, *(Run(run.case, "") for run in self._asked)}
        for target in self._targets:
            case, path = target.case, target.path / target.file
            if target.stage in ("golden", "run") and Run(case, target.kernel) not in checked:
                kernel = self.settings.kernel(case.family.name, target.kernel) if target.kernel else None
                reason = ledger.why_output(case, kernel) if kernel else ledger.why_golden(case)
                if reason:
                    yield f"STALE {path}\n  {reason}"
                    continue
            if target.file and not path.exists():
                yield f"{path} was not written"

    def close(self) -> Outcome:
        """The last look at the ledger. It writes the summaries too, which a step may have left undone."""
        if not self.invocation:
            if self.request.mode == "inspect":
                remove_orphaned_reports(self._had_goldens, self.plan.ledger.anew())
            return Outcome(True, "")
        steps_ran = self.invocation.has_had_jobs or self.plan.is_busy
        ledger = self.plan.ledger.anew() if steps_ran else self.plan.ledger
        if steps_ran or self._summarised is None:
            self._publish(ledger)
        rows = [row_of(ledger, run) for run in self._asked]
        remove(self.invocation.folder)
        problems, note = list(self._unmade(ledger)), []
        if self.request.stops_early:
            judged = [row for row in rows if self.request.wants_verdicts and not row.stale]
            note = [f"Stopped early, as asked; runs left out: {len(rows) - len(judged):,}"]
            problems, rows = [], judged
        gated = [row for row in rows if Run(row.case, row.kernel) in self._gated]
        succeeded = not problems and not any(row.stale for row in rows) and (not gated or passes(gated))
        text = "\n\n".join([*problems, *([closing_table(rows)] if rows else []), *note])
        return Outcome(succeeded, text, any(row.status in FAILURES for row in gated))
