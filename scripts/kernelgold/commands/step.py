"""`kernelgold step`: take one step, for Snakemake or by hand."""

from collections.abc import Sequence
from pathlib import Path

from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.job import Job, run_job
from kernelgold.pipeline.ledger import Ledger


def step_of_invocation(id: str, step: str, names: Sequence[str], log: Path | None) -> int:
    invocation = Invocation(id)
    fence = invocation.join()
    settings, options = invocation.frozen()
    return run_job(
        Job(invocation, Ledger(settings, begun_ns=invocation.begun_ns), options, [fence], log), step, names
    )
