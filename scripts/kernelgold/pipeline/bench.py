"""Run and judge a search's trials, as the steps do a case, but in a scratch folder and without receipts."""

from __future__ import annotations

import fcntl
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kernelgold.building.program import Program
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.verdict import FAILURES, VerdictRecord
from kernelgold.config.kernel import Kernel
from kernelgold.config.settings import Settings
from kernelgold.machine.cards import TooFewCards
from kernelgold.machine.environment import environment_after
from kernelgold.operator.family import Case, Declined
from kernelgold.operator.formula import bind, formula_of
from kernelgold.operator.golden import write_golden
from kernelgold.operator.inputs import IdleProfile
from kernelgold.pipeline.judge import Detail, judge_run
from kernelgold.running.calls import facts_in
from kernelgold.running.launch import Launcher, why_no_cards
from kernelgold.running.run import RunFacts, blank_facts, run_repeats
from kernelgold.running.sizes import other_shape
from kernelgold.running.torch_servers import TorchServers
from kernelgold.running.worker import Worker, can_stay
from kernelgold.search.space import declining
from kernelgold.search.trials import CannotRun, Trial
from kernelgold.system.blocks import thread_count
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.progress import without_progress
from kernelgold.watching.watch import Watch


class Bench(ExitStack):
    """`program_of` refuses a case whose build fails. `held` are locks to keep while any process lives."""

    def __init__(
        self,
        settings: Settings,
        kernel: Kernel,
        program_of: Callable[[Case], Program],
        folder: Path,
        held: Sequence[int] = (),
        watch: Watch | None = None,
    ) -> None:
        super().__init__()
        self._settings, self._kernel, self._program_of, self._held = settings, kernel, program_of, held
        self._folder, self._worker, self._has_started = folder / "trial", Worker(folder / "worker"), False
        folder.mkdir(parents=True, exist_ok=True)
        self.callback(remove, folder)
        fcntl.flock(self.enter_context((lock := folder / "alive.lock").open("w")), fcntl.LOCK_EX)
        self.callback(os.close, opened := os.open(folder, os.O_RDONLY))
        self._servers = TorchServers(
            Path(f"/proc/{os.getpid()}/fd/{opened}"), lock, watch
        )  # short, for sockets
        self.callback(self._worker.stop)
        self.enter_context(without_progress())
        self.enter_context(warnings.catch_warnings(action="ignore"))  # of overflows, which it seeks

    def usual_earlier(self, case: Case) -> Case | None:
        return other_shape(case, self._kernel)

    def warm(self, case: Case, seconds: float) -> Trial:
        if not can_stay(self._kernel, case.family):
            return self.fresh(case, self.usual_earlier(case), seconds)
        if not self._worker.stays:
            self._worker.stop()
        earlier, self._worker.stays = list(self._worker.called), True
        trial = self._trial(case, None, seconds, "status", self._worker)
        if trial.status in (*FAILURES, "KNOWN_FAILURE"):  # it may have damaged its process
            self._worker.stop()
        return replace(trial, earlier=earlier)

    def fresh(self, case: Case, after: Case | None, seconds: float, diagnoses: bool = False) -> Trial:
        self._worker.stop()  # which frees its card
        self._worker.stays = False
        worker = self._worker if can_stay(self._kernel, case.family) and not diagnoses else None
        return self._trial(case, after, seconds, "patterns" if diagnoses else "status", worker)

    def timed(self, case: Case, diagnoses: bool) -> Trial:
        """As a workspace runs it."""
        return self._trial(case, None, self._kernel.timeout, "patterns" if diagnoses else "status", None)

    def _run(self, case: Case, kernel: Kernel, after: Case | None, worker: Worker | None) -> RunFacts:
        facts, devices = blank_facts(kernel, None, {}), self._settings.devices
        try:
            facts = blank_facts(kernel, program := self._program_of(case), environment_after(kernel.setup))
            if reason := why_no_cards(case, kernel, devices):
                raise TooFewCards(reason)
            launcher = Launcher(case, kernel, program, devices, thread_count(), self._held)
            launcher = replace(launcher, servers=self._servers, other_shape=after)
            run_repeats(
                launcher, self._folder / "golden", self._folder, self._folder / "private", facts, worker
            )
        except TooFewCards as lack:
            facts["not_started"], facts["reason"] = "UNSUPPORTED", str(lack)
        except Refusal as refusal:
            facts["not_started"], (facts["reason"], *facts["log"]) = "BUILD_ERROR", refusal.problems
        return facts

    def _judged(self, case: Case, kernel: Kernel, facts: RunFacts, detail: Detail) -> VerdictRecord:
        golden = Golden.of(case, self._folder / "golden")
        verdict = judge_run(case, golden, kernel, self._folder, facts, detail)
        if verdict["status"] == "CRASH" and not case.family.suite and (formula := formula_of(case.family)):
            bind(formula, case).plain_run(golden.tensors)  # a kernel may crash where its reference does
        return verdict

    def _trial(
        self, case: Case, after: Case | None, seconds: float, detail: Detail, worker: Worker | None
    ) -> Trial:
        kernel = replace(self._kernel, timeout=seconds)
        remove(self._folder)
        settings, golden = self._settings, self._folder / "golden"
        try:
            with declining(case):
                write_golden(case, golden, settings.devices.get("npu"), settings.captures)
            facts = self._run(case, kernel, after, worker)
            with declining(case):
                verdict = self._judged(case, kernel, facts, detail)
        except Declined as declined:
            return Trial(case, None, str(declined), is_idle=isinstance(declined, IdleProfile))
        is_unloaded = any("unloaded" in own for own in facts_in(self._folder / "output", case.ranks).values())
        if not self._has_started and (is_unloaded or verdict["status"] == "BUILD_ERROR"):
            raise CannotRun(verdict)
        self._has_started |= bool(facts["repeats"])
        if not case.family.suite:
            verdict["timing"] = None  # a search's trial is no measurement
        was_first = any(repeat["other_shape"] for repeat in facts["repeats"])
        longest = max((repeat["wall_s"] for repeat in facts["repeats"]), default=0)
        return Trial(case, verdict, seconds=longest, earlier=[after] if after and was_first else [])
