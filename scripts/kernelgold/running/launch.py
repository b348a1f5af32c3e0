"""Start all ranks of one run, and see how they end."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import psutil

from kernelgold.building.program import Program
from kernelgold.config.kernel import LEASED_DEVICES, Kernel, as_environment, fill, placeholders
from kernelgold.machine.cards import Card, Lease, card_pool, lease_cards, why_too_few
from kernelgold.machine.environment import environment_after, named_file, with_libraries
from kernelgold.machine.health import cards_set_aside
from kernelgold.machine.logs import SHMEM_LOGS
from kernelgold.machine.ports import lease_ports
from kernelgold.machine.processes import Command, Group
from kernelgold.operator.family import Case, Launch
from kernelgold.operator.field import Value
from kernelgold.rank.call import VARIABLE
from kernelgold.running.calls import Calls, is_hosted
from kernelgold.running.stage import Stage
from kernelgold.running.torch_servers import TorchServers
from kernelgold.system.errors import Refusal
from kernelgold.system.links import plain_path
from kernelgold.system.paths import PACKAGE

_LONGEST_LOG_FOLDER = 200  # CANN adds its own subfolders, and cuts the whole at 255 characters
RANK_SCRIPT = PACKAGE / "rank" / "start.py"
GRACE_S = 3.0  # for the other ranks to finish writing after one has failed


class Ending(TypedDict):
    statuses: list[int | None]  # by rank: negative for a signal, None for a rank that we ended
    timed_out: bool
    wall_s: float
    shared: bool


def _pool(kernel: Kernel, devices: Mapping[str, Sequence[int]]) -> list[Card]:
    """A variable that depends on the card, such as a visible-devices list of `{card}`, cannot choose it."""
    fixed = {name: text for name, text in kernel.env.items() if not placeholders(text)}
    return card_pool(kernel.device, devices.get(kernel.device), environment_after(kernel.setup) | fixed)


def card_count(kernel: Kernel, devices: Mapping[str, Sequence[int]]) -> int:
    with suppress(Refusal):
        return len(_pool(kernel, devices)) if kernel.device in LEASED_DEVICES else 0
    return 0


def why_no_cards(case: Case, kernel: Kernel, devices: Mapping[str, Sequence[int]]) -> str | None:
    if not (count := kernel.cards_for(case)):
        return None
    consecutive = case.family.host.consecutive_cards
    return why_too_few(
        kernel.device, _pool(kernel, devices), count, consecutive, cards_set_aside(kernel.device)
    )


@dataclass(frozen=True)
class Launcher:
    case: Case
    kernel: Kernel
    program: Program
    devices: Mapping[str, Sequence[int]]
    threads: int
    held: Sequence[int] = ()  # locks to keep while any of its processes lives
    by_hand: bool = False
    servers: TorchServers | None = None
    other_shape: Case | None = None  # on which a function is called first
    varies: bool = True  # the data of timed calls

    def untimed(self, **changes: Any) -> "Launcher":
        """For one more run, of the kernel with these changes."""
        calls = 0 if self.kernel.function else 1  # a function's allocations are fenced only in untimed calls
        return replace(self, kernel=replace(self.kernel, warm_up=0, calls=calls, **changes), other_shape=None)

    def alone(self) -> "Launcher":
        """For a run whose first call is its only one."""
        return self.untimed(guards=[guard for guard in self.kernel.guards if guard != "second_call"])

    def lease(self) -> AbstractContextManager[Lease]:
        if not (count := self.kernel.cards_for(self.case)):
            return nullcontext(Lease())
        pool = _pool(self.kernel, self.devices)
        aside = dict[int, str] if self.by_hand else partial(cards_set_aside, self.kernel.device)
        return lease_cards(self.kernel.device, pool, count, self.case.family.host.consecutive_cards, aside)

    @contextmanager
    def prepared(self, stage: Stage, lease: Lease, logs: Path) -> Iterator[tuple[Group, list[Command]]]:
        """A group to start the ranks in, and their commands, with ports that are theirs alone."""
        size, keep = self.case.ranks, self.kernel.criteria.success
        with (
            lease_ports(2) as ports,
            Group([*self.held, *ports.values()], lease.locks, size, keep, self.by_hand) as group,
        ):
            commands = self.commands(stage, lease, logs, *ports)
            yield group, self.servers.served(self.kernel, commands) if self.servers else commands

    def commands(
        self, stage: Stage, lease: Lease, logs: Path, port: int = 0, session: int = 0
    ) -> list[Command]:
        """By rank. It writes the descriptions of their calls."""
        cards = tuple(card.index for card in lease.cards) or tuple(range(self.case.ranks))
        logs.mkdir(parents=True, exist_ok=True)
        calls: list[dict[str, str]] = [{} for _ in cards]
        if is_hosted(self.kernel, self.program):
            files = Calls(self.case, self.kernel, stage.data, stage.output, stage.cwd, stage.scratch).write(
                self.other_shape, self.varies
            )
            calls = [{VARIABLE: str(file)} for file in files]
        log_folder = plain_path(logs, longest=_LONGEST_LOG_FOLDER)
        # HCCL would otherwise take the same host ports in every run.
        shared = (
            {"HCCL_HOST_SOCKET_PORT_RANGE": "auto"}
            | environment_after(self.kernel.setup)
            | {
                "SHMEM_UID_SESSION_ID": f"127.0.0.1:{session}",
                "ASCEND_PROCESS_LOG_PATH": log_folder,
                "SHMEM_LOG_PATH": f"{log_folder}/{SHMEM_LOGS}",
                "PWD": str(stage.cwd),
            }
        )
        launches = (Launch(self.case, r, cards, port, stage.data, stage.output) for r in range(len(cards)))
        return [self._command(launch, shared | calls[launch.rank], stage.cwd) for launch in launches]

    def _command(self, launch: Launch, shared: Mapping[str, str], cwd: Path) -> Command:
        case, kernel, program = self.case, self.kernel, self.program
        values = kernel.values_for(case) | {"rank": launch.rank, "card": launch.cards[launch.rank]}
        values |= {"device": kernel.device, "data": str(launch.data)}
        more: dict[str, Value] = {"case": case.name, "output": str(launch.output), "port": launch.port}
        more |= {"threads": max(1, self.threads // case.ranks), "dumps": kernel.criteria.dumps}
        env = {**shared, **as_environment(values | more)}
        env |= {name: fill(text, values) for name, text in kernel.env.items()}
        words = [os.path.abspath(word) if word in program["files"] else word for word in program["words"]]
        words += [str(RANK_SCRIPT)] if kernel.function else map(str, case.family.host.arguments(launch))
        words += [fill(word, values) for word in kernel.args]
        wrapper = [fill(word, values) for word in kernel.wrapper]
        libraries = [*map(str, kernel.library_path), *program["library_path"]]
        return Command(
            [*(named_file(word) or word for word in wrapper), *words], with_libraries(env, libraries), cwd
        )


def log_name(rank: int) -> str:
    return f"rank_{rank}.log"


def _machine_load() -> tuple[float, int]:
    """The processor seconds used so far by everything, and the tasks that can run right now."""
    times = psutil.cpu_times()
    runnable = Path("/proc/loadavg").read_text().split()[3].partition("/")[0]  # psutil has no such count
    return times.user + times.nice + times.system, int(runnable)


def _own_seconds(pids: Sequence[int]) -> float:
    """Ours and our ranks', which are still there to be asked since they have not been reaped."""
    seconds = 0.0
    for pid in (os.getpid(), *pids):
        with suppress(psutil.NoSuchProcess):  # a fork whose server was killed
            seconds += sum(psutil.Process(pid).cpu_times()[:4])
    return seconds


def run_ranks(
    group: Group,
    commands: Sequence[Command],
    logs: Sequence[Path | None],
    timeout: float,
    grace: float = GRACE_S,
) -> Ending:
    """Wait until all have ended, the timeout has passed, or the grace after a failure has."""
    (busy, running), own = _machine_load(), _own_seconds([])
    start = time.monotonic()
    pids = [group.start(command, log) for command, log in zip(commands, logs, strict=True)]
    statuses: list[int | None] = [None] * len(pids)
    deadline, failed = start + timeout, False
    while True:
        statuses = [
            group.exit_status(pid) if seen is None else seen for pid, seen in zip(pids, statuses, strict=True)
        ]
        now = time.monotonic()
        if any(statuses) and not failed:
            deadline, failed = now + grace, True
        if None not in statuses or now >= deadline:
            break
        time.sleep(min(0.05, 0.001 + (now - start) / 100))
    busy_after, running_after = _machine_load()
    others = busy_after - busy - (_own_seconds(pids) - own)
    shared = others > 0.03 + 0.1 * (now - start) or min(running, running_after) > 1
    return Ending(
        statuses=statuses, timed_out=None in statuses and not failed, wall_s=now - start, shared=shared
    )
