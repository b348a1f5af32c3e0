"""The program that a kernel runs, and the files that it consists of."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from kernelgold.config.kernel import Kernel
from kernelgold.machine.environment import find_program, named_file
from kernelgold.system.digests import Digests, digest
from kernelgold.system.links import reported_path
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import unwatched
from kernelgold.watching.watch import UNWATCHED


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


@dataclass
class Built:
    source_digest: str
    programs: dict[str, Program] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    reads: str = UNWATCHED  # the file with what it was seen to read


def content_digest(files: Iterable[str], digests: Digests) -> str:
    return digest(sorted({(os.path.basename(file), digests.of(file)) for file in files}))


def ready_program(kernel: Kernel, env: Mapping[str, str], digests: Digests) -> Program:
    """A `command`. Each word that names a file is watched, and so is the program found on PATH."""
    first = find_program(kernel.command[0], env, kernel.source)
    paths = [
        first and os.path.abspath(first),
        *(named_file(word, kernel.source) for word in kernel.command[1:]),
    ]
    words = [portable_path(path) if path else word for word, path in zip(kernel.command, paths, strict=True)]
    files = [portable_path(path) for path in paths if path]
    content = digest([digests.of(file) for file in files])
    script = kernel.function and named_file(kernel.function.rpartition(":")[0], kernel.source)
    source = digest(content, digests.of(script)) if script else content
    return Program(
        words=words, files=files, library_path=[], digest=content, compiler=None, source_digest=source
    )


@unwatched()
def linked_libraries(executable: str, env: Mapping[str, str]) -> list[str]:
    """The shared libraries that the loader would give it under `env`."""
    if not (ldd := shutil.which("ldd")):
        return []
    listing = subprocess.run([ldd, os.path.abspath(executable)], env=env, capture_output=True).stdout
    paths = re.findall(rb"^\s*(?:\S+ => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE)
    return [portable_path(reported_path(".", os.fsdecode(path))) for path in paths]
