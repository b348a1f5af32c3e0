"""`kernelgold-torch`: a baseline as a program that is called as the family's others are."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelgold.commands.host_words import read_words, usage_of
from kernelgold.config.kernel import Kernel, as_environment
from kernelgold.families import BUILT_IN, Families
from kernelgold.rank.guards import Facts
from kernelgold.rank.main import run_rank
from kernelgold.running.calls import Calls
from kernelgold.system.errors import Refusal, exit_status_of, unknown

_DEVICES = ("cpu", "npu", "cuda")


def _run(words: Sequence[str]) -> int:
    if not words or words[0] not in BUILT_IN:
        raise Refusal(
            unknown("family", words[0], BUILT_IN) if words else f"name a family: {', '.join(BUILT_IN)}"
        )
    started = read_words(Families()[words[0]], words[1:], os.environ, f"kernelgold-torch {words[0]}")
    if (device := os.environ.get("KERNELGOLD_DEVICE", "cpu")) not in _DEVICES:
        raise Refusal(f"the torch host program has an {unknown('device', device, _DEVICES)}")
    os.environ.update(
        as_environment({"card": started.card, "port": started.port, "output": str(started.output)})
    )
    # A card's first call loads kernels and sets up links.
    kernel = Kernel(
        "torch", function=f"kernelgold.baselines.{words[0]}:run", guards=(), warm_up=int(device != "cpu")
    )
    started.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as scratch:
        calls = Calls(started.case, kernel, started.data, started.output, Path.cwd(), Path(scratch))
        call = replace(calls.of(started.rank), folders=[])
        try:
            run_rank(call, Facts(call, None))
        except RuntimeError as error:  # how torch reports a lost rank, a full card or a rejected shape
            raise Refusal(f"torch failed on rank {started.rank}: {str(error).strip()}") from None
    return 0


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    if {"-h", "--help"} & set(words):
        print("One rank of a host program on PyTorch. KERNELGOLD_DEVICE is cpu, npu or cuda.\n")
        print(
            *(f"kernelgold-torch {name} {usage_of(family)}" for name, family in Families().items()), sep="\n"
        )
        return 0
    return exit_status_of(lambda: _run(words), refused=2)
