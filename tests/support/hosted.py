"""One case on a kernel whose host is ours, without Snakemake."""

import os
import subprocess
from contextlib import chdir

from helpers import case_of
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.config.kernel import Kernel
from kernelgold.machine.torch_loading import load_torch
from kernelgold.operator.golden import write_golden
from kernelgold.pipeline.judge import judge_repeat
from kernelgold.rank.call import Call
from kernelgold.rank.guards import Facts
from kernelgold.rank.main import run_function
from kernelgold.running.calls import Calls
from kernelgold.trial.trial import Run


def verdict_when_hosted(target, kernel, folder, **keys):
    """`kernel` is a torch function, or the words of a program on kernelgold.h."""
    case, output = case_of(target), folder / "output"
    write_golden(case, folder / "golden")
    output.mkdir()
    declared = Kernel("test", Criteria(keys.pop("rounding", {})), **keys)
    (description,) = Calls(case, declared, folder / "golden", output, folder, folder / "scratch").write()
    if callable(kernel):
        from kernelgold.machine.torch_device import Device
        from kernelgold.rank.torch_arrays import TorchArrays

        with chdir(folder):
            call, arrays = Call.read(description), TorchArrays(Device("cpu", 0, load_torch("cpu", "a test")))
            run_function([call.anchored()], kernel, arrays, Facts(call, output), str(output))
    else:
        env = {"CALL": description, "OUTPUT": output, "DEVICE": "cpu"}
        env = os.environ | {f"KERNELGOLD_{name}": str(value) for name, value in env.items()}
        subprocess.run(kernel, cwd=folder, env=env, check=True)
    return judge_repeat(case, Golden.of(case, folder / "golden"), declared.criteria, folder, 0, Run()).record
