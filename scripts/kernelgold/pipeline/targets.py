"""Which cases the targets on Snakemake's command line ask for."""

import os
from collections.abc import Iterable

from kernelgold.config.load import Config
from kernelgold.operator.case import Case, parse_case
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import RESULTS, SUMMARIES


def _cases(config: Config, target: str) -> Iterable[Case]:
    parts = os.path.relpath(target).split(os.sep)
    if parts[0] != RESULTS.name and RESULTS.name in parts:
        raise Refusal("this is not in the workspace's results/; give the path from the workspace")
    if parts[0] != RESULTS.name or (len(parts) == 2 and parts[1] in SUMMARIES):
        if not config.cases:
            raise Refusal("the config has nothing to run: list a family's cases under `cases`")
        return config.cases
    if len(parts) < 3 or parts[3:] != ["report.txt"]:
        raise Refusal(f"a target is `all`, a summary, or {RESULTS}/FAMILY/CASE/report.txt")
    return [parse_case(config.settings.families.named(parts[1]), parts[2])]


def wanted_cases(config: Config, targets: Iterable[str]) -> list[Case]:
    """`all`, and any other target outside results/, asks for every case of the config."""
    wanted: dict[Case, None] = {}
    problems = []
    for target in targets or ["all"]:
        try:
            wanted |= dict.fromkeys(_cases(config, target))
        except Refusal as refusal:
            problems += [f"{target}: {problem}" for problem in refusal.problems]
    for family in dict.fromkeys(case.family.name for case in wanted):
        if not config.settings.kernels(family):
            problems.append(
                f"there is no kernel to run the {family} cases on: add one under kernels.{family}"
            )
    if problems:
        raise Refusal(*problems)
    return list(wanted)
