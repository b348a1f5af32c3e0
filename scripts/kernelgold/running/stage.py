"""A run's private folder: copies of the golden files go in, and what the program wrote comes out."""

import os
import shutil
from pathlib import Path

from kernelgold.config.kernel import Kernel
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.family import Case
from kernelgold.running.times import TIMES
from kernelgold.system.files import files_under, next_data, remove


def copy_sparse(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb", buffering=0) as reader, target.open("wb", buffering=0) as writer:
        size, offset = os.fstat(reader.fileno()).st_size, 0
        while (offset := next_data(reader.fileno(), offset)) < size:
            end = os.lseek(reader.fileno(), offset, os.SEEK_HOLE)
            writer.seek(offset)
            offset += os.sendfile(writer.fileno(), reader.fileno(), offset, end - offset)
        writer.truncate(size)


class Stage:
    """The program gets copies, never links, so nothing that it does can reach the golden."""

    def __init__(self, case: Case, golden: Path, root: Path, kernel: Kernel) -> None:
        host, self.root = case.family.host, root.absolute()
        self.scratch = self.root / ".kernelgold"  # for files of ours that the program reads
        self.cwd, self.data, self.output = (
            Path(os.path.normpath(self.root / folder.format(stem=case.stem)))
            for folder in (host.cwd, host.data, host.output)
        )
        remove(self.root)
        for folder in (self.cwd, self.data, self.output):
            folder.mkdir(parents=True, exist_ok=True)
        tensors = inputs_of(case) if kernel.function else case.family.tensors(case)
        files = [tensor.file for tensor in tensors if tensor.staged or kernel.criteria.dumps]
        for file in files:
            copy_sparse(golden / file, self.data / file)
        self._staged = {self.data / file for file in files}

    def collect(self, destination: Path) -> None:
        """Move what the program wrote to `destination`, its output folder's files to the top."""
        destination.mkdir(parents=True)
        remove(self.scratch)
        written = [path for file in files_under(self.root) if (path := self.root / file) not in self._staged]
        # Links come first, while what they point to is still there.
        for path in sorted(filter(Path.is_file, written), key=lambda path: not path.is_symlink()):
            if path.is_relative_to(self.output):
                target = destination / path.relative_to(self.output)
            elif path == self.cwd / TIMES:
                target = destination / TIMES
            else:
                target = destination / "elsewhere" / path.relative_to(self.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() or path.stat().st_nlink > 1:
                copy_sparse(path, target)
            else:
                shutil.move(path, target)
        remove(self.root)
