"""The threads, memory, disk and cards that a step takes."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from kernelgold.config.kernel import Kernel
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case
from kernelgold.operator.space import output_bytes
from kernelgold.pipeline.targets import Run
from kernelgold.system.blocks import MOST_THREADS, thread_count
from kernelgold.system.errors import Refusal

_INTERPRETER_MB, _BLOCK_MB = 100, 80
# For each rank. A ready program may be Python with torch, which takes 220 MB; a card's runtime is a guess.
_BUILT_RANK_MB, _READY_RANK_MB, _RUNTIME_MB = 30, 300, 500
_COMPILER_MB, _SEARCH_MB = 600, 800
_WORTH_THREADS = {"flop": 1e10, "byte": 1e8}


@dataclass(frozen=True)
class Needs:
    threads: int
    mem_mb: int
    disk_mb: int


@cache
def case_needs(step: str, case: Case, rank_mb: int = 0) -> Needs:
    tensors = list(case.family.tensors(case))
    staged = int(sum(tensor.nbytes * tensor.filled for tensor in tensors if tensor.staged)) >> 20
    golden = int(sum(tensor.nbytes * tensor.filled for tensor in tensors)) >> 20
    outputs = output_bytes(case) >> 20
    work = case.family.work(case) if case.family.work else None
    large = work.amount > _WORTH_THREADS[work.unit] if work else golden > 100
    threads = min(thread_count(), MOST_THREADS) if large else 1
    if step == "golden":  # the inputs, some also in float32, and a block for each thread
        return Needs(threads, _INTERPRETER_MB + threads * _BLOCK_MB + 2 * staged, 1 + golden)
    if step == "check":  # some inputs in float64, with their squares
        return Needs(threads, _INTERPRETER_MB + threads * _BLOCK_MB + 6 * staged, 1 + 12 * outputs)
    threads = max(threads, min(thread_count(), case.ranks))
    return Needs(
        threads, _INTERPRETER_MB + case.ranks * rank_mb + 3 * staged + 2 * outputs, 1 + staged + outputs
    )


def rank_memory_mb(kernel: Kernel) -> int:
    own = _READY_RANK_MB if kernel.command else _BUILT_RANK_MB
    return own + _RUNTIME_MB * (kernel.device != "cpu") + kernel.memory_mb


def build_needs(trees: int) -> Needs:
    """For one of so many trees. On a large machine, many trees share the cores."""
    compilers = max(min(thread_count(), MOST_THREADS), thread_count() // max(1, trees))
    return Needs(compilers, compilers * _COMPILER_MB, 0)


def search_needs(settings: Settings, run: Run) -> tuple[Needs, dict[str, int]]:
    """And by device, the cards of its trial with most ranks."""
    from kernelgold.pipeline.search_records import space_of

    family, ranks = run.case.family, 1
    kernel = settings.kernel(family.name, run.kernel)
    with suppress(Refusal):  # which its step reports
        if axis := space_of(settings, family, kernel).axes.get(family.ranks or ""):
            ranks = int(max(axis.listed)) if axis.listed else axis.high
    declared = settings.devices.get(kernel.device)
    cards = min(ranks, len(declared)) if declared is not None else ranks
    return Needs(1, _SEARCH_MB + ranks * rank_memory_mb(kernel), _SEARCH_MB), {kernel.device: cards}


def card_needs(settings: Settings, run: Run) -> int:
    """None for a run that is going to be UNSUPPORTED."""
    kernel = settings.kernel(run.case.family.name, run.kernel)
    count, declared = kernel.cards_for(run.case), settings.devices.get(kernel.device)
    return (
        0 if kernel.why_unsupported(run.case) or (declared is not None and count > len(declared)) else count
    )
