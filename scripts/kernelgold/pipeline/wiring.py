"""What the rules ask of the package.

Snakemake schedules; the ledger decides what is stale. A rule's output is a marker in this invocation's own
folder, so exactly the markers asked for are made, whatever mtimes and `.snakemake/` say.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from kernelgold.config.kernel import Kernel
from kernelgold.config.load import load_config
from kernelgold.config.settings import Settings
from kernelgold.machine.hardware import available_memory_mb
from kernelgold.operator.case import Case, parse_case
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.resources import demand
from kernelgold.pipeline.schedule import Schedule, retire_after_refusal
from kernelgold.pipeline.targets import wanted_cases
from kernelgold.system.blocks import MOST_THREADS, thread_count
from kernelgold.system.errors import Refusal, explain, say
from kernelgold.system.paths import RESULTS

_STEPS = ("golden", "build", "run", "check")
_COMPILER_MB = 600


@contextmanager
def _refusing() -> Iterator[None]:
    """Snakemake would wrap any other exception in a traceback."""
    try:
        yield
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        say(message)
        raise SystemExit(1) from None


def _step_name(step: str, wildcards: Any) -> str:
    names = [wildcards.family, wildcards.case] + ([] if step == "golden" else [wildcards.kernel])
    return "/".join([step, *names])


class Pipeline:
    """Snakemake knows its targets only after reading the rules, so all is worked out when first asked for."""

    job = (sys.executable, "-P", "-m", "kernelgold.pipeline.job")

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._is_main: bool = workflow.is_main_process  # a cluster job reads the rules again
        self._invocation = Invocation.new() if self._is_main else Invocation.current()
        self.markers = str(self._invocation.folder)

    @property
    def _executes(self) -> bool:
        return self._workflow.execution_settings is not None and not self._workflow.output_settings.dryrun

    @cached_property
    def _schedule(self) -> Schedule:
        workflow, asked = self._workflow, self._workflow.dag_settings
        if workflow.touch:
            raise Refusal("--touch cannot give a verdict; kernelgold goes by content, not by mtime")
        try:
            config = load_config(workflow.overwrite_configfiles, workflow.config_settings.config)
        except Refusal:
            if self._executes:
                with suppress(Refusal):  # the workspace is busy, so its reports are another's to keep
                    retire_after_refusal(asked.targets, self._invocation)
            raise
        for notice in config.notices:
            say(f"kernelgold: {notice}")
        forced = _STEPS if asked.forceall else [*asked.forcerun, *["run"] * asked.forcetargets]
        if self._executes and workflow.local_exec and "mem_mb" not in workflow.global_resources:
            workflow.register_resource("mem_mb", available_memory_mb())
        return Schedule(config, asked.targets, forced, self._invocation if self._executes else None)

    @cached_property
    def _settings(self) -> Settings:
        return self._schedule.config.settings if self._is_main else Settings(self._invocation.get("settings"))

    @cached_property
    def _steps(self) -> dict[str, str]:
        return self._schedule.steps if self._is_main else dict(self._invocation.get("steps"))

    def stale_builds(self, wildcards: Any) -> list[str]:
        with _refusing():
            return [f"{self.markers}/build/{tree}" for tree in self._schedule.trees]

    def stale_checks(self, build: Any) -> list[str]:
        """Which runs are stale depends on what the builds give, so this waits for the `build` checkpoint."""
        with _refusing():
            for tree in self._schedule.trees if self._executes else ():
                build.get(tree=tree)
            return [f"{self.markers}/{step}" for step in self._steps if step.startswith("check/")]

    def gate_for(self, wildcards: Any) -> str:
        """For a file under results/, which a user's own rule may have asked for too."""
        with _refusing():
            target = f"{wildcards.root}{RESULTS}/{wildcards.file}"
            if not self._schedule.wanted.keys() >= set(wanted_cases(self._schedule.config, [target])):
                raise Refusal(f"a rule needs {target}: list its case in the config, or add it as a target")
        return f"{self.markers}/gate"

    def after(self, step: str) -> Callable[[Any], list[str]]:
        """The marker of the job's earlier `step`, if that has to run."""

        def markers(wildcards: Any) -> list[str]:
            name = _step_name(step, wildcards)
            return [f"{self.markers}/{name}"] if name in self._steps else []

        return markers

    def reason(self, step: str) -> Callable[[Any], str]:
        if step == "build":
            return lambda wildcards: str(self._schedule.trees[wildcards.tree].reason)
        return lambda wildcards: self._steps[_step_name(step, wildcards)]

    def _case(self, wildcards: Any) -> Case:
        return parse_case(self._settings.families[wildcards.family], wildcards.case)

    def _compilers(self) -> int:
        """For one tree. On a large machine, many trees share the cores."""
        return max(min(thread_count(), MOST_THREADS), thread_count() // len(self._schedule.trees))

    def needs(self, step: str, what: str) -> Callable[[Any], int]:
        if step == "build":
            return lambda wildcards: self._compilers() * (_COMPILER_MB if what == "mem_mb" else 1)
        return lambda wildcards: int(getattr(demand(step, self._case(wildcards)), what))

    def _cards(self, case: Case, kernel: Kernel) -> int:
        """What its run takes, if it has to run and is not going to be UNSUPPORTED."""
        count, declared = kernel.cards_for(case), self._settings.devices.get(kernel.device)
        unsupported = kernel.why_unsupported(case) or (declared is not None and count > len(declared))
        return count if f"run/{case}/{kernel.name}" in self._steps and not unsupported else 0

    def npus(self, wildcards: Any) -> str:
        """A Slurm GRES, such as `npu:4`. It is the same for all steps of a case, which share one job."""
        case, kernels = self._case(wildcards), self._settings.kernels(wildcards.family)
        counts = [self._cards(case, kernel) for kernel in kernels if kernel.device == "npu"]
        count = max([*counts, case.family.golden_cards(case) if f"golden/{case}" in self._steps else 0])
        return f"{os.environ.get('KERNELGOLD_NPU_GRES', 'npu')}:{count}" if count else ""

    def gpus(self, wildcards: Any) -> int:
        kernel = self._settings.kernel(wildcards.family, wildcards.kernel)
        return self._cards(self._case(wildcards), kernel) if kernel.device == "cuda" else 0

    def close(self) -> None:
        """Fails too where flags such as `--until` have left the gate out."""
        with _refusing():
            if "_schedule" in vars(self) and not self._schedule.close():  # a user's own target may need none
                raise SystemExit(1)
