"""One case on a kernel whose host is ours, without Snakemake."""

import os
import subprocess

from helpers import case_of
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.config.kernel import Kernel
from kernelgold.machine.torch_loading import load_torch
from kernelgold.operator.golden import write_golden
from kernelgold.pipeline.judge import judge_repeat
from kernelgold.rank.arrays import TorchArrays
from kernelgold.rank.call import Call
from kernelgold.rank.guards import Facts, Host
from kernelgold.running.calls import Calls


def verdict_when_hosted(target, kernel, folder, **keys):
    """`kernel` is a torch function, or the words of a program on kernelgold.h."""
    case, output = case_of(target), folder / "output"
    write_golden(case, folder / "golden")
    output.mkdir()
    declared = Kernel("test", Criteria(keys.pop("rounding", {})), **keys)
    (description,) = Calls(case, declared, folder / "golden", output, folder, folder / "scratch").write()
    if callable(kernel):
        from kernelgold.machine.torch_device import Device

        before, call = os.getcwd(), Call.read(description)
        os.chdir(folder)
        try:
            Host(
                call, kernel, TorchArrays(Device("cpu", 0, load_torch("cpu", "a test"))), Facts(call, output)
            ).run()
        finally:
            os.chdir(before)
    else:
        env = {"CALL": description, "OUTPUT": output, "DEVICE": "cpu"}
        env = os.environ | {f"KERNELGOLD_{name}": str(value) for name, value in env.items()}
        subprocess.run(kernel, cwd=folder, env=env, check=True)
    return judge_repeat(Golden.of(case, folder / "golden"), declared.criteria, folder, 0, [0], "").record
