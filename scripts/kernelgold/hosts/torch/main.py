"""The `kernelgold-torch` command. torch is imported only once the call is known to be sound."""

import os
import sys
from collections.abc import Sequence

from kernelgold.hosts.torch.call import USAGE, read_call
from kernelgold.machine.torch_loading import load_torch
from kernelgold.system.errors import Refusal, exit_status_of


def _run(words: Sequence[str]) -> int:
    call = read_call(words, os.environ)
    runtime = load_torch(call.device, f"kernelgold-torch on {call.device}")
    from kernelgold.hosts.torch.program import run_rank
    from kernelgold.machine.torch_device import Device

    try:
        run_rank(call, Device(call.device, call.card, runtime))
    except RuntimeError as error:  # how torch reports a lost rank, a full card or a rejected shape
        raise Refusal(f"torch failed on rank {call.rank}: {str(error).strip()}") from None
    return 0


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    if {"-h", "--help"} & set(words):
        print("One rank of a host program on PyTorch. KERNELGOLD_DEVICE is cpu, npu or cuda.\n")
        print(*(f"kernelgold-torch {family} {usage}" for family, usage in USAGE.items()), sep="\n")
        return 0
    return exit_status_of(lambda: _run(words), refused=2)
