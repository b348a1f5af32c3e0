"""The runs that `kernelgold run` chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kernelgold.config.load import Config
from kernelgold.config.variants import swept_from
from kernelgold.operator.family import Case
from kernelgold.operator.names import parse_case
from kernelgold.pipeline.ledger import Ledger, error_file
from kernelgold.pipeline.reports import row_of
from kernelgold.pipeline.targets import Run, runs_of
from kernelgold.reporting.rows import ACCEPTED
from kernelgold.system.errors import Refusal, say, unknown
from kernelgold.system.paths import SEARCH

MOST_RUNS = 20_000  # Snakemake keeps each in memory; see docs/performance.md


@dataclass(frozen=True)
class Selection:
    """By default every run of the config."""

    patterns: Sequence[str] = ()
    kernels: Sequence[str] = ()
    failed: bool = False

    def takes(self, kernel: str) -> bool:
        return not self.kernels or bool({kernel, swept_from(kernel)} & set(self.kernels))

    def runs(self, config: Config, ledger: Ledger) -> list[Run]:
        if not (config.with_searches or self.patterns):
            raise Refusal(
                "the config has nothing to run: list a family's cases under `cases`, or add a `search`"
            )
        problems: list[str] = []
        cases = dict.fromkeys(() if self.patterns else config.with_searches)
        for pattern in self.patterns:
            try:
                cases |= dict.fromkeys(_matching(config, pattern.rstrip("/")))
            except Refusal as refusal:
                problems += refusal.problems
        runs: list[Run] = []
        for case in cases:
            try:
                runs += runs_of(config.settings, case)
            except Refusal as refusal:
                problems += refusal.problems
        known = dict.fromkeys(name for run in runs for name in (swept_from(run.kernel), run.kernel))
        problems += [unknown("kernel", name, known) for name in self.kernels if runs and name not in known]
        if problems:
            raise Refusal(*dict.fromkeys(problems))
        runs = [run for run in runs if self.takes(run.kernel)]
        failed = [run for run in runs if self.failed and _has_failed(ledger, run)]
        if len(failed or runs) > MOST_RUNS:
            raise Refusal(
                f"these are {len(failed or runs):,} runs, and one invocation takes at most {MOST_RUNS:,}; "
                "take them in parts, with `kernelgold run PATTERN` or `--kernel NAME`"
            )
        if self.failed and not failed:
            say("kernelgold: none of these runs failed last time, so all of them are taken")
        return failed or runs


def _matching(config: Config, pattern: str) -> list[Case]:
    """A whole name without wildcards need not be in the config."""
    family, _, name = pattern.partition("/")
    name = f"{SEARCH}/*" if name == SEARCH else name
    if not set(family) & set("*?["):
        named = config.settings.families.named(family)
        if name and not set(name) & set("*?[/"):
            return [parse_case(named, name)]
    found = [
        c
        for c in config.with_searches
        if fnmatchcase(c.family.name, family) and fnmatchcase(c.name, name or "*")
    ]
    if not found:
        raise Refusal(f"no case of the config matches '{pattern}'; a pattern is FAMILY or FAMILY/CASE")
    return found


def _has_failed(ledger: Ledger, run: Run) -> bool:
    """A run that was begun and has no verdict counts too."""
    if verdict := row_of(ledger, run).verdict:
        return verdict["status"] not in ACCEPTED
    return ledger.layout.run(*run).exists() or error_file(ledger.golden_receipt(run.case)).exists()
