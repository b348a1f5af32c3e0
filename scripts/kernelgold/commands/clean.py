"""`kernelgold clean`: remove the results that the config no longer names, and nothing of the user's."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernelgold.building.tree import build_for
from kernelgold.config.load import Config
from kernelgold.operator.layout import searched_kernel
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.reports import publish
from kernelgold.pipeline.search_records import cases_to_build
from kernelgold.pipeline.targets import Run
from kernelgold.system.disk import readable_size
from kernelgold.system.files import files_under, remove
from kernelgold.system.paths import BUILDS, CASE_FILES, READS, RESULTS, RUN_FILES, SEARCH, SEARCH_FILES
from kernelgold.watching.receipts import read_receipt
from kernelgold.watching.watch import prune_reads

_TREE = re.compile(r"\w+-[0-9a-f]{10}")


def _ours(folder: Path, names: re.Pattern[str]) -> list[Path]:
    """Nothing, unless a receipt or a log shows that one of our steps has been at work there."""
    entries = sorted(path for path in folder.glob("*") if names.fullmatch(path.name))
    proof = re.compile(r"(golden|run|check|search)\.(receipt|log|error)")
    return entries if any(proof.fullmatch(path.name) for path in entries) else []


def _unnamed(config: Config) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder of a case, a run or a build tree that is to go, and what of it is ours."""
    named, trees = set(), set()
    for case in config.cases:
        named.add(folder := RESULTS / case.family.name / case.name)
        for kernel in config.settings.kernels(case.family.name):
            named.add(folder / "runs" / kernel.name)
            trees |= {build.tree.name} if (build := build_for(case, kernel)) else set()
    for search in config.with_searches[len(config.cases) :]:
        named.add(RESULTS / search.family.name / search.name)
        kernel = config.settings.kernel(search.family.name, searched_kernel(search))
        builds = (
            build_for(case, kernel) for case in cases_to_build(config.settings, Run(search, kernel.name))
        )
        trees |= {build.tree.name for build in builds if build}
    for folder in sorted(set(RESULTS.glob(f"*/{SEARCH}/*")) - named):
        yield folder, _ours(folder, SEARCH_FILES)
    for case_folder in sorted(path for path in RESULTS.glob("*/*") if path.parent != BUILDS):
        runs = [
            (run, _ours(run, RUN_FILES)) for run in sorted(case_folder.glob("runs/*")) if run not in named
        ]
        if case_folder in named:
            yield from runs
        else:
            yield case_folder, [path for _, paths in runs for path in paths] + _ours(case_folder, CASE_FILES)
    for tree in sorted(BUILDS.glob("*")):
        if (
            _TREE.fullmatch(tree.name)
            and tree.name not in trees
            and any(tree.glob("*.receipt")) | (tree / "tree").is_dir()
        ):
            yield tree, [tree, tree.with_name(f"{tree.name}.log")]


def _size(path: Path) -> int:
    files = [path / file for file in files_under(path)] if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_blocks * 512 for file in files if os.path.lexists(file))


def _remove_with_empty_parents(path: Path) -> None:
    remove(path)
    with suppress(OSError):
        for parent in path.parents[: path.parents.index(RESULTS)]:
            parent.rmdir()


def run_clean(config: Config, dry_run: bool) -> int:
    invocation = Invocation.begin() if RESULTS.is_dir() and not dry_run else None
    unnamed, freed = [(folder, paths) for folder, paths in _unnamed(config) if paths], 0
    for folder, paths in unnamed:
        freed += sum(map(_size, paths))
        for path in [] if dry_run else paths:
            _remove_with_empty_parents(path)
        kept = (
            "; files that kernelgold did not write are kept there" if not dry_run and folder.exists() else ""
        )
        print(f"{'would remove' if dry_run else 'removed'} {folder}{kept}")
    if invocation:
        receipts = (
            read_receipt(path)
            for name in ("*", "runs/*/*", "reference/*/*", f"*/{SEARCH}")
            for path in RESULTS.glob(f"*/*/{name}.receipt")
        )
        prune_reads(READS, (receipt.get("reads", "") for receipt in receipts if receipt))
        if unnamed:
            publish(Ledger(config.settings), [], config.with_searches, config.options)
        remove(invocation.folder)
    print(
        f"{'That would free' if dry_run else 'Freed'} {readable_size(freed)}."
        if unnamed
        else "Nothing to remove."
    )
    return 0
