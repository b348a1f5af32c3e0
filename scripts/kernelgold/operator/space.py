"""Estimate the disk space that cases take, and refuse them before it runs out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelgold.operator.case import Case
from kernelgold.system.disk import free_bytes, readable_size
from kernelgold.system.errors import Refusal

_FILE_OVERHEAD = 4096
_REFERENCE_BYTES = 16  # per element of a stored reference


def output_bytes(case: Case) -> int:
    """What one run writes."""
    outputs = list(case.family.outputs(case))
    return sum(output.tensor.nbytes for output in outputs if output.layout == outputs[0].layout)


def _file_sizes(case: Case, runs: int) -> Iterator[float]:
    for tensor in case.family.tensors(case):
        yield tensor.nbytes * tensor.filled + _FILE_OVERHEAD
    if runs:
        yield runs * output_bytes(case)
        references = {output.reference: output.tensor.size for output in case.family.outputs(case)}
        yield _REFERENCE_BYTES * sum(size for name, size in references.items() if name)


def require_space(runs: Iterable[tuple[Case, int]], folder: Path) -> None:
    """Refuse unless these cases' goldens and so many runs of each fit. It stops counting once they do not."""
    free, needed = free_bytes(folder), 0.0
    largest: tuple[float, Case] | None = None
    for case, count in runs:
        own = 0.0
        for size in _file_sizes(case, count):
            own += size
            if needed + own > free:
                break
        needed += own
        if largest is None or own > largest[0]:
            largest = own, case
        if needed > free:
            size, worst = largest
            smaller = worst.family.smaller_on_disk(worst)
            raise Refusal(
                f"not enough disk: this needs more than the {readable_size(free)} free for {folder}; "
                f"{worst} alone takes {readable_size(size)} or more"
                + (f"; {smaller.name} takes far less" if smaller != worst else "")
            )
