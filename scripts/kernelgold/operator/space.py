"""Estimate the disk space that cases take, and refuse them before it runs out."""

from collections.abc import Iterator
from pathlib import Path

from kernelgold.operator.arguments import outputs_of
from kernelgold.operator.family import Case
from kernelgold.system.disk import free_bytes, readable_size
from kernelgold.system.errors import Refusal

_FILE_OVERHEAD = 4096
_REFERENCE_BYTES = 24  # per element of a stored reference


def output_bytes(case: Case) -> int:
    """What one run writes."""
    return sum(output.tensor.nbytes for output in outputs_of(case))


def _file_sizes(case: Case, runs: int) -> Iterator[float]:
    for tensor in case.family.tensors(case):
        yield tensor.nbytes * tensor.filled + _FILE_OVERHEAD
    if runs:
        yield runs * output_bytes(case)
        references = {output.reference: output.tensor.size for output in case.family.outputs(case)}
        yield _REFERENCE_BYTES * sum(size for name, size in references.items() if name)


class SpaceBudget:
    """The free space of a folder, from which cases take theirs."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._free = folder, free_bytes(folder)
        self._sizes: dict[Case, float] = {}
        self._taken = 0.0

    def take(self, case: Case, runs: int) -> None:
        """Refuse unless its golden and so many runs fit too. It stops counting once they do not."""
        if case in self._sizes:
            return
        self._sizes[case] = 0
        for size in _file_sizes(case, runs):
            self._sizes[case] += size
            self._taken += size
            if self._taken > self._free:
                worst = max(self._sizes, key=self._sizes.__getitem__)
                smaller = worst.family.data.smaller_on_disk(worst)
                raise Refusal(
                    f"not enough disk: this needs more than the {readable_size(self._free)} free for "
                    f"{self._folder}; {worst} alone takes {readable_size(self._sizes[worst])} or more"
                    + (f"; {smaller.name} takes far less" if smaller != worst else "")
                )
