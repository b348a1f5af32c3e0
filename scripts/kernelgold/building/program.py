"""The program that a kernel runs, and the files that it consists of."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from typing import TypedDict

from kernelgold.config.kernel import Kernel
from kernelgold.machine.environment import find_program
from kernelgold.system.digests import Digests, digest
from kernelgold.system.links import reported_path
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import unwatched


class Failure(TypedDict):
    reason: str
    log: list[str]


class Program(TypedDict):
    words: list[str]  # a word that is among `files` is made absolute when it is run
    files: list[str]
    library_path: list[str]
    digest: str  # of its content, wherever it lies
    compiler: str | None
    source_digest: str


def content_digest(files: Iterable[str], digests: Digests) -> str:
    return digest(sorted({(os.path.basename(file), digests.of(file)) for file in files}))


def ready_program(kernel: Kernel, env: Mapping[str, str], digests: Digests) -> Program:
    """A `command`. Each word that names a file is watched, and so is the program found on PATH."""
    first = find_program(kernel.command[0], env)
    words = [first or kernel.command[0], *kernel.command[1:]]
    is_file = [os.path.isfile(os.path.expanduser(word)) for word in words]
    words = [
        portable_path(os.path.expanduser(w)) if file else w for w, file in zip(words, is_file, strict=True)
    ]
    files = [word for word, file in zip(words, is_file, strict=True) if file]
    content = digest([digests.of(file) for file in files])
    return Program(
        words=words, files=files, library_path=[], digest=content, compiler=None, source_digest=content
    )


@unwatched()
def linked_libraries(executable: str, env: Mapping[str, str]) -> list[str]:
    """The shared libraries that the loader would give it under `env`."""
    if not (ldd := shutil.which("ldd")):
        return []
    listing = subprocess.run([ldd, os.path.abspath(executable)], env=env, capture_output=True).stdout
    paths = re.findall(rb"^\s*(?:\S+ => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE)
    return [portable_path(reported_path(".", os.fsdecode(path))) for path in paths]
