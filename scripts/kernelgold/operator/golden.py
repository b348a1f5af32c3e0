"""Write a case's golden folder."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kernelgold.numerics.tensors import Writer
from kernelgold.operator.family import Case, capture_of, stream
from kernelgold.operator.space import SpaceBudget
from kernelgold.system.blocks import one_blas_thread
from kernelgold.system.errors import Refusal
from kernelgold.system.progress import progress
from kernelgold.system.scratch import remove_abandoned, scratch_in


def write_golden(
    case: Case, folder: Path, cards: Sequence[int] | None = None, captures: Mapping[str, str] | None = None
) -> None:
    """Generate the case's files into `folder`, which is ours alone. `cards` are the NPUs it may lease."""
    on_card = case.family.data.generate_on_card if case.family.data.golden_cards(case) else None
    writer = Writer(folder, case.family.tensors(case))
    with one_blas_thread(), progress(f"golden {case}", writer.percent):
        if capture_of(case):
            from kernelgold.operator.captures import write_from_capture

            write_from_capture(case, captures or {}, writer, folder)
        else:
            for block in stream(on_card, case, cards) if on_card else stream(case.family.generate, case):
                for file, rows in block.items():
                    writer.append(file, rows)
    writer.finish()


def export_golden(
    case: Case, folder: Path, outdated: Iterable[str] = (), captures: Mapping[str, str] | None = None
) -> None:
    """Generate into a user's folder: an earlier golden's files go, as do `outdated` kinds; others stay."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file, not a folder")
    remove_abandoned(folder)
    SpaceBudget(folder).take(case, 0)
    with scratch_in(folder) as scratch:
        write_golden(case, scratch, captures=captures)
        _remove(folder, [*case.family.data.file_kinds, *outdated])
        for tensor in case.family.tensors(case):
            (folder / tensor.file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / tensor.file).replace(folder / tensor.file)


def _remove(folder: Path, kinds: Iterable[str]) -> None:
    """Remove the files of these kinds, in whose names `#` stands for a number."""
    for kind in kinds:
        numbered = re.compile(re.escape(kind).replace(r"\#", r"(0|[1-9][0-9]*)"))
        for path in list(folder.glob(kind.replace("#", "*"))):
            if numbered.fullmatch(path.relative_to(folder).as_posix()) and path.is_file():
                path.unlink()
                if path.parent != folder and not any(path.parent.iterdir()):
                    path.parent.rmdir()
