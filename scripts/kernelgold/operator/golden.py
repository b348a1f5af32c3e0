"""Write a case's golden folder."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernelgold.numerics.tensors import Writer
from kernelgold.operator.case import Case
from kernelgold.operator.family import stream
from kernelgold.operator.space import require_space
from kernelgold.system.blocks import one_blas_thread
from kernelgold.system.errors import Refusal
from kernelgold.system.progress import progress


def write_golden(case: Case, folder: Path) -> None:
    """Generate the case's files into `folder`, which is ours alone."""
    writer = Writer(folder, case.family.tensors(case))
    with one_blas_thread(), progress(f"golden {case}", writer.percent):
        for block in stream(case.family.generate(case)):
            for file, rows in block.items():
                writer.append(file, rows)
    writer.finish()


def export_golden(case: Case, folder: Path, outdated: Iterable[str] = ()) -> None:
    """Generate into a user's folder: an earlier golden's files go, as do `outdated` kinds; others stay."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file, not a folder")
    require_space([(case, 0)], folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".kernelgold-", dir=folder) as scratch:
        write_golden(case, Path(scratch))
        _remove(folder, [*case.family.file_kinds, *outdated])
        for tensor in case.family.tensors(case):
            (folder / tensor.file).parent.mkdir(parents=True, exist_ok=True)
            (Path(scratch) / tensor.file).replace(folder / tensor.file)


def _remove(folder: Path, kinds: Iterable[str]) -> None:
    """Remove the files of these kinds, in whose names `#` stands for a number."""
    for kind in kinds:
        numbered = re.compile(re.escape(kind).replace(r"\#", r"(0|[1-9][0-9]*)"))
        for path in list(folder.glob(kind.replace("#", "*"))):
            if numbered.fullmatch(path.relative_to(folder).as_posix()) and path.is_file():
                path.unlink()
                if path.parent != folder and not any(path.parent.iterdir()):
                    path.parent.rmdir()
