"""All that kernelgold takes from Snakemake beyond its documented interface.

tests/pipeline/test_snakemake_internals.py names each of these that a new Snakemake has changed.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from snakemake.exceptions import IncompleteCheckpointException
from snakemake.io import IOFile

from kernelgold.pipeline.targets import STEPS, Step


@dataclass(frozen=True)
class Request:
    """What Snakemake's command line asks for."""

    mode: Literal["run", "dry run", "inspect"]  # the last for --dag, --summary and their like
    targets: tuple[str, ...]
    forced_steps: frozenset[Step]
    forced_files: frozenset[str]
    forces_targets: bool
    stops_early: bool  # with --until or --omit-from
    wants_verdicts: bool  # not with --until a step before the check
    runs_here: bool  # and not on a cluster
    touches: bool


class Internals:
    """`workflow`, `rules` and `checkpoints` are the Snakefile's, which in a module are the module's own."""

    def __init__(self, workflow: Any, rules: Any, checkpoints: Any) -> None:
        self._workflow, self._rules, self._checkpoints = workflow, rules, checkpoints

    @property
    def is_main_process(self) -> bool:
        """A cluster job, and a user's `run:` block, read the rules again in a process of their own."""
        return bool(self._workflow.is_main_process)

    @property
    def executes(self) -> bool:
        return self._workflow.execution_settings is not None and not self._workflow.output_settings.dryrun

    @property
    def workdir(self) -> str:
        """With `--directory`, Snakemake has left it by the time the process ends."""
        return str(self._workflow.persistence.path.parent) if self._workflow.persistence else os.getcwd()

    def _rule_name(self, name: str) -> str:
        """A module's rules may have been renamed."""
        return str(getattr(self._rules, "kernel_search" if name == "search" else name).rule.name)

    def request(self) -> Request:
        asked, inspects = self._workflow.dag_settings, self._workflow.execution_settings is None
        forced = (step for step in STEPS if asked.forceall or self._rule_name(step) in asked.forcerun)
        return Request(
            mode="inspect" if inspects else "run" if self.executes else "dry run",
            targets=tuple(sorted(asked.targets)),
            forced_steps=frozenset(forced),
            forced_files=frozenset(map(os.path.relpath, asked.forcerun)),
            forces_targets=asked.forcetargets,
            stops_early=bool(asked.until or asked.omit_from),
            wants_verdicts=not (asked.until and set(asked.until) <= set(map(self._rule_name, STEPS[:3]))),
            runs_here=self.executes and self._workflow.local_exec,
            touches=not inspects and self._workflow.touch,
        )

    def config_files(self) -> tuple[list[Path], list[Path]]:
        """Those that `configfile:` names, and those of the command line."""
        given = list(map(Path, self._workflow.config_settings.configfiles))
        return list(map(Path, self._workflow.configfiles[len(given) :])), given

    def config_words(self) -> Mapping[str, object]:
        """From `--config`."""
        return dict(self._workflow.config_settings.config)

    def jobs_of_this_process(self, step: Step) -> list[Mapping[str, str]]:
        """In a cluster job: the wildcards of the jobs of this step that it was sent to do."""
        jobs = self._workflow.dag_settings.target_jobs
        return [job.wildcards_dict for job in jobs if job.rulename == self._rule_name(step)]

    def is_built(self, tree: str) -> bool:
        """Asked without raising, since the edge that an exception gives would rerun all that follows."""
        try:
            self._checkpoints.build.get(tree=tree)
        except IncompleteCheckpointException:
            return False
        return True

    def is_made_by_a_user_rule(self, path: str) -> bool:
        ours = Path(self._rules.gate.rule.snakefile).parent
        return any(
            rule.is_producer(path) for rule in self._workflow.rules if Path(rule.snakefile).parent != ours
        )

    def forget_inputs(self, output: Path) -> None:
        """As `--cleanup-metadata` does, so that another set of inputs does not rerun its job."""
        self._workflow.persistence.cleanup_metadata(IOFile(str(output)))

    def forget_which_files_exist(self) -> None:
        """After we have removed one while Snakemake builds its graph."""
        self._workflow.iocache.clear()

    def limit_memory(self, mem_mb: int) -> None:
        """As `--resources mem_mb=N` does, unless that was given or jobs go to a cluster."""
        if self._workflow.local_exec and "mem_mb" not in self._workflow.global_resources:
            self._workflow.register_resource("mem_mb", mem_mb)

    def count_slots_of_runs(self, slots: Callable[[Any], int]) -> None:
        """Given both `--cores` and `--jobs`, Snakemake counts no threads, but only one slot for each job."""
        self._rules.run.rule.resources["_nodes"] = slots

    def lighten_scheduling(self) -> None:
        """For local jobs, and only in place of Snakemake's defaults.

        Each round of its scheduler weighs every ready job. Its limit of 100 jobs a second, which no flag
        turns off, adds a round every second for each job so far, and a second before the exit.
        """
        if self._workflow.local_exec:
            settings = self._workflow.scheduling_settings
            limit = settings.max_jobs_per_timespan
            if limit and (limit.max_jobs, limit.timespan) == (100, 1):
                settings.max_jobs_per_timespan = None
            if not settings.subsample and not settings.prioritytargets:
                settings.subsample = max(32, 4 * self._workflow.cores)
