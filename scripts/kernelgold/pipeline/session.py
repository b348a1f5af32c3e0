"""kernelgold's life inside a Snakemake process: its config, its refusals and its last words."""

import atexit
import gc
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelgold.config.load import load_config
from kernelgold.config.settings import Settings
from kernelgold.machine.hardware import available_memory_mb
from kernelgold.operator.layout import searched_kernel
from kernelgold.pipeline.invocation import Invocation, hold_workspace, step_command
from kernelgold.pipeline.reports import reports_on_disk, retire, retire_all
from kernelgold.pipeline.request import CommandRequest
from kernelgold.pipeline.schedule import Outcome, Schedule
from kernelgold.pipeline.snakefile_config import config_sources
from kernelgold.pipeline.snakemake_internals import Internals
from kernelgold.pipeline.targets import Target
from kernelgold.reporting.summaries import give_up_fastest, take_back_fastest
from kernelgold.system.errors import ERRORS, Refusal, explain, say
from kernelgold.system.paths import FASTEST, PASSED, RESULTS, SUMMARIES


class Session:
    def __init__(self, internals: Internals, config: Mapping[str, object], rules: Any) -> None:
        self.internals, self._config, self._rules = internals, config, rules
        self.is_main = internals.is_main_process
        self._schedule: Schedule | None = None
        self._outcome: Outcome | None = None
        self._hook_ran = False
        if self.is_main:
            # Hooks do not run in a module, beside the user's own, or when there is nothing to be done.
            atexit.register(self._at_exit, os.getpid())

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Snakemake would wrap any other exception in a traceback."""
        try:
            yield
        except ERRORS as error:
            if (message := explain(error)) is None:
                raise
            say(message)
            self._outcome, self._hook_ran = Outcome(False, ""), True
            with suppress(Refusal, OSError):
                self._leave_no_stale_pass()
            raise SystemExit(1) from None

    def _leave_no_stale_pass(self) -> None:
        """If the workspace is busy, this is refused: its reports are then another's to keep."""
        if self.is_main and self.internals.executes and reports_on_disk():
            hold_workspace(os.getcwd())
            self.leaves_fastest_to_user()
            if self._schedule:
                retire(self._schedule.plan.ledger.anew())
            else:
                retire_all("The last invocation refused the config.")

    def leaves_fastest_to_user(self) -> bool:
        """It does if a rule of the user's makes that file."""
        is_theirs = any(map(self.internals.is_made_by_a_user_rule, (str(FASTEST), os.path.abspath(FASTEST))))
        if is_theirs and self.is_main and self.internals.executes and give_up_fastest(RESULTS):
            self.internals.forget_which_files_exist()
        return is_theirs

    @property
    def _command_request(self) -> CommandRequest:
        return CommandRequest.read(self.internals.config_words())

    def _open(self) -> Schedule:
        command_request, sources = self._command_request, config_sources(self.internals, self._config)
        if command_request.describe_to:
            sources.save(command_request.describe_to)
            raise SystemExit(0)
        config = load_config(sources)
        self._schedule = Schedule(
            config, self.internals.request(), command_request.selection, self.internals.is_built
        )
        return self._schedule

    @cached_property
    def schedule(self) -> Schedule:
        if self._rules.gate.output[0] != str(PASSED):
            raise Refusal(
                "a module of kernelgold's rules can have no prefix: use `workdir:` for another folder"
            )
        gc.set_threshold(100_000)  # a graph of many jobs is no garbage, and is walked again and again
        schedule = self._open()
        for notice in schedule.config.notices:
            say(f"kernelgold: {notice}")
        if self.internals.executes:
            self.internals.limit_memory(available_memory_mb())
            self.internals.lighten_scheduling()
            if not self.leaves_fastest_to_user():
                take_back_fastest(RESULTS)
        schedule.begin(self.internals.is_made_by_a_user_rule)
        return schedule

    @cached_property
    def settings(self) -> Settings:
        return self.schedule.settings if self.is_main else Invocation.current().frozen()[0]

    def why(self, target: Target) -> str | None:
        if self.is_main:
            return self.schedule.plan.why(target)
        names = {"family": target.case.family.name, "case": target.case.name}
        names |= {"kernel": target.kernel} if target.kernel else {}
        if searched_kernel(target.case):
            return "as planned"
        is_ours = target.stage != "report" and names in self.internals.jobs_of_this_process(target.stage)
        return "as planned" if is_ours else None

    def is_planned(self, target: Target) -> bool:
        """Unlike `why`, this may be asked of a step that is not in the graph."""
        return (not self.is_main or self.schedule.is_wanted(target)) and bool(self.why(target))

    @cached_property
    def step_command(self) -> str:
        """Outside an invocation, as in a dry run, it is one that can be typed as it stands."""
        invocation = self.schedule.invocation if self.is_main else Invocation.current()
        files = [] if invocation else [f"--configfile={file}" for file in self.schedule.config.options[1:]]
        is_local = self.is_main and self.schedule.request.runs_here
        return shlex.join([*step_command(invocation, warm=bool(invocation) and is_local), *files])

    def _finish(self) -> Outcome:
        if self._outcome is None:
            self._outcome = Outcome(False, "")
            with self.refusing():
                self._outcome = self._schedule.close() if self._schedule else self._finish_unasked()
                if self._outcome.kernel_failed and self._command_request.failure_sign:
                    Path(self._command_request.failure_sign).touch()
                for name in SUMMARIES if self._schedule and self._schedule.invocation else ():
                    if name != FASTEST.name:  # no job of ours has it as an output
                        self.internals.forget_inputs(RESULTS / name)  # they are other ones each time
        return self._outcome

    def _finish_unasked(self) -> Outcome:
        """None of our rules was needed, or Snakemake refused the command before it came to them."""
        if self.internals.executes and reports_on_disk():
            with suppress(Refusal):
                self._open()
            with suppress(Refusal):
                self._leave_no_stale_pass()
        return Outcome(True, "")

    def on_success(self) -> None:
        """Fails where a flag has left the gate out, or a source was edited since."""
        self._hook_ran = True
        if not self._finish().succeeded:
            raise SystemExit(1)

    def on_error(self) -> None:
        self._hook_ran = True
        self._finish()

    def _at_exit(self, pid: int) -> None:
        """By now Snakemake has said all it had to, so the closing table comes last."""
        if pid != os.getpid():
            return
        status_is_set = self._hook_ran
        with suppress(SystemExit):
            os.chdir(self.internals.workdir)
            self._finish()
        if self._outcome and self._outcome.text:
            print(f"\n{self._outcome.text}", flush=True)
        if self._outcome and not self._outcome.succeeded and not status_is_set:
            sys.stderr.flush()
            os._exit(1)
