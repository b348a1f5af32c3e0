"""The threads, memory, disk and cards that a step takes."""

from dataclasses import dataclass
from functools import cache

from kernelgold.config.kernel import Kernel
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case
from kernelgold.operator.space import output_bytes
from kernelgold.pipeline.targets import Run
from kernelgold.system.blocks import MOST_THREADS, thread_count

_INTERPRETER_MB, _BLOCK_MB = 100, 80
# For each rank. A ready program may be Python with torch, which takes 220 MB; a card's runtime is a guess.
_BUILT_RANK_MB, _READY_RANK_MB, _RUNTIME_MB = 30, 300, 500
_COMPILER_MB = 600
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


def card_needs(settings: Settings, run: Run) -> int:
    """None for a run that is going to be UNSUPPORTED."""
    kernel = settings.kernel(run.case.family.name, run.kernel)
    count, declared = kernel.cards_for(run.case), settings.devices.get(kernel.device)
    return (
        0 if kernel.why_unsupported(run.case) or (declared is not None and count > len(declared)) else count
    )
