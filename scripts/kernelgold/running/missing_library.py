"""Name the shared library that a program could not load, and the remedy."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from kernelgold.building.program import Program
from kernelgold.config.kernel import Kernel
from kernelgold.machine.logs import telling_lines
from kernelgold.system.files import files_under
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import unwatched

# The loader's words, which dlerror() and Python's ImportError pass on.
_CANNOT_OPEN = re.compile(r"([^\s:'\"(]+): cannot open shared object file")
_OF_THE_DRIVER = re.compile(r"lib(ascend_hal|drvdsmi_host|dcmi)\.")
_OF_CANN = re.compile(
    r"lib(ascend|acl|hccl|hcomm|nnopbase|opapi|runtime|tiling_api|platform|c_sec|msprof|graph)"
)
_MOST_FOLDERS = 2000


def _folders_near(kernel: Kernel, program: Program) -> Iterator[tuple[str, list[str]]]:
    """Each with its files: the project, and the folder above the program's unless that is a system's."""
    above = [os.path.dirname(os.path.dirname(os.path.abspath(file))) for file in program["files"][:1]]
    source = [str(kernel.source)] if kernel.source else []
    for root in source + [folder for folder in above if folder not in ("/", "/usr")]:
        for folder, subfolders, files in islice(os.walk(root), _MOST_FOLDERS):
            subfolders[:] = sorted(set(subfolders) - {".git", "stub", "stubs", "devlib", "results"})
            yield folder, files


def _remedy(library: str, kernel: Kernel, program: Program) -> str:
    if _OF_THE_DRIVER.match(library):
        return "it belongs to the Ascend driver, so install that, and add its lib64/driver to `library_path`"
    if folder := next((folder for folder, files in _folders_near(kernel, program) if library in files), None):
        return f"add `library_path: [{portable_path(folder)}]` to the kernel"
    if _OF_CANN.match(library):
        return "it belongs to CANN, so give CANN's set_env.sh as the kernel's `setup`"
    otherwise = "add its folder to the kernel's `library_path`"
    return (
        f"if the project builds it, name its target in `also_build`; else {otherwise}"
        if kernel.target
        else otherwise
    )


@unwatched()
def missing_library(logs: Path, kernel: Kernel, program: Program) -> str:
    """Empty if the logs tell of none."""
    lines = (line for file in files_under(logs) for line in telling_lines(logs / file))
    if not (found := next(filter(None, map(_CANNOT_OPEN.search, lines)), None)):
        return ""
    library = os.path.basename(found[1])
    return f"it cannot load {library}: {_remedy(library, kernel, program)}"
