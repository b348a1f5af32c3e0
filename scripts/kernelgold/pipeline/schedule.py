"""One invocation's work, from its start in Snakemake's own process to its closing table."""

import os
from collections.abc import Collection, Iterable
from functools import cached_property

from kernelgold.config.load import Config
from kernelgold.operator.space import require_space
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.job import summarise
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.plan import TreePlan, plan_builds, plan_cases
from kernelgold.pipeline.reports import replace_report, rows_of, write_report
from kernelgold.pipeline.targets import wanted_cases
from kernelgold.system.files import remove
from kernelgold.system.paths import RESULTS, SUMMARIES


class Schedule:
    """Making one refuses what is wrong. Without an invocation, as in a dry run, it writes nothing."""

    def __init__(
        self, config: Config, targets: Iterable[str], forced: Collection[str], invocation: Invocation | None
    ) -> None:
        self.config, self._forced, self._invocation = config, forced, invocation
        self.wanted = dict.fromkeys(wanted_cases(config, targets))
        self._ledger, kernels = Ledger(config.settings), config.settings.kernels
        new = (case for case in self.wanted if not self._ledger.golden_receipt(case).exists())
        require_space(
            ((case, sum(kernel.repeat for kernel in kernels(case.family.name))) for case in new), RESULTS
        )
        if invocation:
            invocation.take_workspace()
        self.trees: dict[str, TreePlan] = plan_builds(self._ledger, list(self.wanted), forced)
        if invocation:
            self._hand_over(invocation)
            self._retire()

    def _hand_over(self, invocation: Invocation) -> None:
        """Jobs work from this copy, whatever happens to the config meanwhile."""
        invocation.put("settings", self.config.settings.content)
        invocation.put("options", self.config.options)
        for name, cases in (("wanted", self.wanted), ("configured", self.config.cases)):
            invocation.put(name, [(case.family.name, case.name) for case in cases])
        for name, plan in self.trees.items():
            invocation.put(f"build-{name}", list(plan.users.values()))

    def _retire(self) -> None:
        """Before any work, so that no PASS for older sources is left however the invocation ends."""
        ledger = self._ledger
        for case in (case for case in self.wanted if ledger.layout.report(case).exists()):
            if any(ledger.why_verdict(case, kernel) for kernel in ledger.settings.kernels(case.family.name)):
                write_report(rows_of(ledger, case))
                _remove_summaries()
        ledger.digests.save()

    @cached_property
    def steps(self) -> dict[str, str]:
        """To be asked once the trees are built."""
        if not self._invocation:
            return plan_cases(self._ledger, list(self.wanted), self._forced, unbuilt=self.trees)
        steps = plan_cases(
            self._ledger.anew() if self.trees else self._ledger, list(self.wanted), self._forced
        )
        self._invocation.put("steps", steps)
        return steps

    def close(self) -> bool:
        """Print the closing table, and say if all passed. If a step broke down, the summaries come now."""
        if not (invocation := self._invocation):
            return True
        if invocation.get("closing") is None:
            summarise(invocation, self._ledger.anew())
        print(f"\n{invocation.get('closing')}", flush=True)
        passed = (invocation.folder / "all-passed").exists()
        remove(invocation.folder)
        return passed


def retire_after_refusal(targets: Collection[str], invocation: Invocation) -> None:
    """Without a config nobody can say whether the targets' reports still hold. They return if they do."""
    everything = not targets or any(not target.endswith("/report.txt") for target in targets)
    asked = set(map(os.path.abspath, targets))
    reports = [
        path for path in RESULTS.glob("*/*/report.txt") if everything or os.path.abspath(path) in asked
    ]
    if reports:
        invocation.take_workspace()
        for path in reports:
            name = path.parent.relative_to(RESULTS)
            replace_report(path, f"STALE {name}\n\nThe last invocation refused the config.\n", stale=True)
        _remove_summaries()


def _remove_summaries() -> None:
    for summary in SUMMARIES:
        remove(RESULTS / summary)
