"""Run a kernel on a case, as often as it asks for, and record the facts. Judging them is the check's job."""

import os
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from kernelgold.building.program import Program
from kernelgold.config.kernel import Kernel
from kernelgold.machine.cards import Lease
from kernelgold.machine.hardware import accelerators, cann_version, chip_name
from kernelgold.machine.health import set_aside_if_unwell
from kernelgold.operator.space import output_bytes
from kernelgold.running.calls import facts_in, layouts_for
from kernelgold.running.launch import Ending, Launcher, log_name, run_ranks
from kernelgold.running.missing_library import missing_library
from kernelgold.running.reference_time import of_the_reference
from kernelgold.running.stage import Stage
from kernelgold.running.times import reported_time
from kernelgold.running.worker import Worker
from kernelgold.system.disk import disk_full, free_bytes
from kernelgold.system.files import remove
from kernelgold.system.paths import numbered
from kernelgold.system.progress import progress
from kernelgold.system.scratch import scratch_in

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
    layout: str  # one of the kernel's `layouts`
    is_one_call: bool  # it is there for the verdict on a first call
    other_shape: str  # the case on which it was called first


def is_plain(repeat: Repeat) -> bool:
    """Only these count for the time, and are compared with each other."""
    return not (repeat["layout"] or repeat["is_one_call"])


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
    reference_us: NotRequired[float]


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


def _spared(
    launcher: Launcher, ending: Ending, guards: Collection[Mapping[str, Any]]
) -> tuple[Launcher, str] | None:
    """Without the calls that it broke off in, if a right kernel may refuse them; and a note of that."""
    if launcher.other_shape and any(own.get("in_other_shape") for own in guards):
        note = f"a call on {launcher.other_shape.name} failed, so it ran again without that"
        return replace(launcher, other_shape=None), note
    kernel, statuses = launcher.kernel, ending["statuses"]
    done = min((own["calls"] - ("in_other_shape" in own) for own in guards), default=0)
    is_varied = (
        launcher.varies and "second_call" in kernel.guards and 0 < done < kernel.warm_up + kernel.calls
    )
    is_sound = not any(own["findings"] for own in guards) and all((status or 0) >= 0 for status in statuses)
    if is_varied and is_sound and any(statuses):
        return replace(launcher, varies=False), "it refused varied data, so its timed calls repeat theirs"
    return None


@dataclass
class _Repeats:
    launcher: Launcher  # of the plain runs
    golden: Path
    folder: Path
    scratch: Path
    lease: Lease
    facts: RunFacts
    worker: Worker | None
    is_unsteady: bool = False  # a first call gave other results than a later one

    def add(self, launcher: Launcher, layout: str = "", is_one_call: bool = False) -> bool:
        """In a fresh private folder. Returns whether it ended well."""
        case, kernel, facts = launcher.case, launcher.kernel, self.facts
        stage = Stage(case, self.golden, self.scratch, kernel)
        logs, output = (self.folder / numbered(name, len(facts["repeats"])) for name in ("logs", "output"))
        _stop_if_full(stage, output_bytes(case))
        files, left_out = [logs / log_name(rank) for rank in range(case.ranks)], dict[Path, int]()
        if self.worker and not is_one_call:
            ending = self.worker.run(launcher, stage, logs)
        else:
            with launcher.prepared(stage, self.lease, logs) as (group, commands):
                ending = run_ranks(group, commands, files, kernel.timeout)
            left_out = group.left_out
        _stop_if_full(stage)
        stage.collect(output)
        if None in ending["statuses"]:  # while the cards are still ours
            facts["notes"] += set_aside_if_unwell(kernel.device, facts["cards"])
        guards = facts_in(output, case.ranks).values()
        if spared := _spared(launcher, ending, guards):
            self.launcher = spared[0]
            facts["notes"].append(spared[1])
            for discarded in (logs, output):
                remove(discarded)
            return self.add(self.launcher)
        # An older header tells only of a wide difference.
        has_state = any(found["kind"] == "state" for own in guards for found in own["findings"])
        self.is_unsteady |= has_state or any(own.get("unsteady") for own in guards)
        before = launcher.other_shape if any("in_other_shape" in own for own in guards) else None
        ending["shared"] &= not self.lease.cards
        time, spread = reported_time(output)
        facts["repeats"].append(
            Repeat(
                **ending,
                kernel_us=time,
                spread_us=spread,
                left_out=[left_out.get(file, 0) for file in files],
                layout=layout,
                is_one_call=is_one_call,
                other_shape=before.name if before else "",
            )
        )
        if all(status == 0 for status in ending["statuses"]):
            return True
        facts["missing_library"] = missing_library(logs, kernel, launcher.program)
        return False

    def add_all(self) -> None:
        """Then once for each layout, up to the first that does not end well."""
        case, kernel = self.launcher.case, self.launcher.kernel
        for index in range(_MOST_TRIES * kernel.repeat):
            if index >= kernel.repeat and not _lacks_times(
                self.launcher, self.facts["repeats"], self.scratch
            ):
                break
            if not self.add(self.launcher):
                return
        for layout in layouts_for(case, kernel):
            if not self.add(self.launcher.untimed(layout=layout), layout):
                return
        if self.is_unsteady:
            self.add(self.launcher.alone(), is_one_call=True)
        if self.facts["repeats"][0]["kernel_us"] or kernel.criteria.time_from_log:
            self._time_the_reference()

    def _time_the_reference(self) -> None:
        """In a process of its own, after the kernel's have ended."""
        if launcher := of_the_reference(self.launcher):
            facts = blank_facts(launcher.kernel, launcher.program, {})
            with scratch_in(self.scratch.parent) as folder:
                has_ended = replace(self, folder=folder, facts=facts, worker=None).add(launcher)
            if has_ended and (time := facts["repeats"][0]["kernel_us"]):
                self.facts["reference_us"] = time
            else:
                self.facts["notes"].append("the task's reference does not run here, so it has no time")


def run_repeats(
    launcher: Launcher,
    golden: Path,
    folder: Path,
    scratch: Path,
    facts: RunFacts,
    worker: Worker | None = None,
) -> Launcher:
    """They go into `facts`. Returns the launcher without the calls that the kernel refused."""
    leasing = nullcontext(worker.lease(launcher)) if worker else launcher.lease()
    with leasing as lease, progress(f"run {launcher.case} on {launcher.kernel.name}"):
        facts["cards"] = [card.id for card in lease.cards]
        (repeats := _Repeats(launcher, golden, folder, scratch, lease, facts, worker)).add_all()
    return repeats.launcher
