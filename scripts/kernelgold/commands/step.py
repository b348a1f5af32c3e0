"""`kernelgold step`: take one step, for Snakemake or by hand."""

from collections.abc import Sequence
from pathlib import Path

from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.job import Job, run_job
from kernelgold.pipeline.ledger import Ledger
from kernelgold.watching.journal import Journal


def step_of_invocation(id: str, step: str, names: Sequence[str], log: Path | None) -> int:
    invocation = Invocation(id)
    fence = invocation.join()
    settings, options = invocation.frozen()
    ledger = Ledger(settings, begun_ns=invocation.begun_ns)
    try:
        return run_job(Job(invocation, ledger, options, [fence], log), step, names)
    finally:
        if journal := Journal.of_this_process():
            journal.discard()
