"""Run a kernel on a case, as often as it asks for, and record the facts. Judging them is the check's job."""

import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from kernelgold.building.program import Program
from kernelgold.config.kernel import Kernel
from kernelgold.machine.hardware import accelerators, cann_version, chip_name
from kernelgold.machine.health import set_aside_if_unwell
from kernelgold.operator.space import output_bytes
from kernelgold.running.launch import Ending, Launcher, log_name, run_ranks
from kernelgold.running.missing_library import missing_library
from kernelgold.running.stage import Stage
from kernelgold.running.times import reported_time
from kernelgold.system.disk import disk_full, free_bytes
from kernelgold.system.paths import numbered
from kernelgold.system.progress import progress

_NEARLY_FULL = 1 << 20
_MOST_TRIES = 2  # for each repeat, where other jobs share the device


class Hardware(TypedDict):
    chip: str
    driver: str | None
    cann: str | None


class Repeat(Ending):
    kernel_us: float | None
    spread_us: float | None
    left_out: list[int]  # by rank, the bytes that its log was cut by


class RunFacts(TypedDict):
    not_started: Literal["BUILD_ERROR", "UNSUPPORTED"] | None
    reason: str
    log: list[str]
    lacked_cards: bool
    repeats: list[Repeat]
    timeout: float
    success: str | None  # the lines that were looked for in what is left out of the logs
    cards: list[int]
    program: Program | None
    hardware: Hardware
    host: str
    scheduled: bool
    notes: list[str]
    missing_library: str  # with the remedy


def hardware_of(kernel: Kernel, env: Mapping[str, str]) -> Hardware:
    driver = accelerators("npu" if kernel.uses_cann and kernel.device != "cuda" else kernel.device).driver
    return Hardware(
        chip=chip_name(kernel.device), driver=driver, cann=cann_version(env) if kernel.uses_cann else None
    )


def blank_facts(kernel: Kernel, program: Program | None, env: Mapping[str, str]) -> RunFacts:
    return RunFacts(
        not_started=None,
        reason="",
        log=[],
        lacked_cards=False,
        repeats=[],
        timeout=kernel.timeout,
        success=kernel.criteria.success,
        cards=[],
        program=program,
        hardware=hardware_of(kernel, env),
        host=socket.gethostname(),
        scheduled="SLURM_JOB_ID" in os.environ,
        notes=[],
        missing_library="",
    )


def _stop_if_full(stage: Stage, needed: int = 0) -> None:
    """A program that runs out of disk must not get the blame for its short files."""
    if free_bytes(stage.root.parent) < needed + _NEARLY_FULL:
        raise disk_full()


def _lacks_times(launcher: Launcher, repeats: Sequence[Repeat], scratch: Path) -> bool:
    """Whether one more repeat is to make up for one whose time was shared, and there is room for it."""
    kernel = launcher.kernel
    is_timed = kernel.criteria.time_from_log or repeats[-1]["kernel_us"] is not None
    return (
        bool(is_timed and kernel.repeat > 1)
        and sum(not repeat["shared"] for repeat in repeats) < kernel.repeat
        and free_bytes(scratch) > 2 * output_bytes(launcher.case) + _NEARLY_FULL
    )


def run_repeats(launcher: Launcher, golden: Path, folder: Path, scratch: Path, facts: RunFacts) -> None:
    """Each in a fresh private folder, up to the first that does not end well. They go into `facts`."""
    case, kernel = launcher.case, launcher.kernel
    with launcher.lease() as lease, progress(f"run {case} on {kernel.name}"):
        facts["cards"] = [card.id for card in lease.cards]
        for index in range(_MOST_TRIES * kernel.repeat):
            if index >= kernel.repeat and not _lacks_times(launcher, facts["repeats"], scratch):
                break
            stage = Stage(case, golden, scratch, kernel)
            logs, output = folder / numbered("logs", index), folder / numbered("output", index)
            _stop_if_full(stage, output_bytes(case))
            with launcher.prepared(stage, lease, logs) as (group, commands):
                files = [logs / log_name(rank) for rank in range(case.ranks)]
                ending = run_ranks(group, commands, files, kernel.timeout)
            _stop_if_full(stage)
            stage.collect(output)
            ending["shared"] &= not lease.cards
            left_out = [group.left_out.get(file, 0) for file in files]
            time, spread = reported_time(output)
            facts["repeats"].append(Repeat(**ending, kernel_us=time, spread_us=spread, left_out=left_out))
            if None in ending["statuses"]:  # while the cards are still ours
                facts["notes"] += set_aside_if_unwell(kernel.device, facts["cards"])
            if any(status != 0 for status in ending["statuses"]):
                facts["missing_library"] = missing_library(logs, kernel, launcher.program)
                break
