"""Keep a case's references on disk from one check to the next, for as long as what they read is unchanged."""

from collections.abc import Callable
from pathlib import Path

from kernelgold.checking.expecting.golden import Index
from kernelgold.system.digests import Digests
from kernelgold.system.files import locked, remove
from kernelgold.watching.journal import unwatched
from kernelgold.watching.reads import ChangeDetector
from kernelgold.watching.receipts import Receipt, read_receipt, why_stale, write_receipt
from kernelgold.watching.watch import Watch


def keep_reference(
    root: Path, watch: Watch, begun_ns: int | None, name: str, compute: Callable[[Path], Index]
) -> tuple[Path, Index]:
    """`root` must belong to this golden alone. `begun_ns` is when the invocation began."""
    folder, path = root / name, root / f"{name}.receipt"
    with locked(root / f"{name}.lock"):
        receipt: Receipt[Index] | None = read_receipt(path)
        with unwatched():
            stale = why_stale(receipt, path, {}, ChangeDetector(Digests()), watch.path_variable, begun_ns)
        if receipt and not stale:
            watch.adopt(receipt["reads"])
            return folder, receipt["facts"]
        for old in (path, folder):
            remove(old)
        folder.mkdir()
        index = compute(folder)
        write_receipt(path, {}, [folder], index, watch.record())
        return folder, index
