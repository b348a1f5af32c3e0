"""`kernelgold init`: a new workspace, from the files that ship beside the package."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from kernelgold.system.errors import Refusal
from kernelgold.system.paths import SHIPPED

_NEEDED = ("Snakefile", "profiles/**/*")
_SAMPLES = ("config/**/*", "examples/**/*", "kernels/**/*", "scripts/*.py")


def create_workspace(folder: Path, is_bare: bool = False) -> Iterator[tuple[Path, bool]]:
    """Copy what users edit into `folder`. Yields each file, and whether it was new; others are kept."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file, not a folder")
    patterns = _NEEDED if is_bare else (*_NEEDED, *_SAMPLES)
    for source in sorted(path for pattern in patterns for path in SHIPPED.glob(pattern) if path.is_file()):
        target = folder / source.relative_to(SHIPPED)
        if new := not (target.exists() or target.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        yield target, new
    ignore = folder / ".gitignore"
    if new := not ignore.exists():
        ignore.write_text("results/\n.snakemake/\n")
    yield ignore, new
