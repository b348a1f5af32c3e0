"""Start Snakemake from one of our commands."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kernelgold.config.load import ConfigSources
from kernelgold.pipeline.request import CommandRequest
from kernelgold.pipeline.selection import Selection
from kernelgold.system.errors import Refusal

_SKIP = 125  # for `git bisect run`
_SNAKEFILES = ("Snakefile", "snakefile", "workflow/Snakefile", "workflow/snakefile")
_MAY_SET_CONFIG = re.compile(r"\bconfig|\bmodule\b|\binclude:(?! *kernelgold\.rules_file\(\))")


def run_selection(selection: Selection, flags: Sequence[str]) -> NoReturn:
    """Snakemake takes this process's place, and with it Ctrl-C and the exit status."""
    words = CommandRequest(selection).command(flags)
    os.execv(words[0], words)


def run_for_bisect(selection: Selection, flags: Sequence[str]) -> int:
    """A commit is bad only if a kernel ran and failed. One that cannot be built or read says nothing."""
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as scratch:
        sign = os.path.join(scratch, "failed")
        status = subprocess.call(CommandRequest(selection, failure_sign=sign).command(flags))
        if status < 0:
            return 128 - status  # which ends the bisection
        return 1 if os.path.exists(sign) else status and _SKIP


def workspace_sources(files: Sequence[Path]) -> ConfigSources:
    """Where `snakemake --configfile FILES` takes the config from. Only Snakemake can read a Snakefile."""
    snakefile = next(filter(os.path.isfile, _SNAKEFILES), None)
    if not (snakefile and _MAY_SET_CONFIG.search(Path(snakefile).read_text(errors="replace"))):
        return ConfigSources(files)
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as scratch:
        answer = os.path.join(scratch, "sources.json")
        flags = ["--dry-run", *(["--configfile", *map(str, files)] if files else [])]
        done = subprocess.run(
            CommandRequest(describe_to=answer).command(flags), capture_output=True, errors="replace"
        )
        if not (sources := ConfigSources.saved(answer)):
            said = (done.stdout + done.stderr).strip().splitlines()[-5:]
            raise Refusal(f"Snakemake cannot tell which config {snakefile} uses:", *said)
        return sources
