"""Cases, goldens and planted outputs for the tests that need no pipeline."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import operators
from kernelgold import Family, Field, Folder, Tensor, numpy_dtype
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.families import Families
from kernelgold.operator.golden import write_golden
from kernelgold.operator.names import parse_case
from kernelgold.trial.trial import run_trial, wrote

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests" / "vectors"
FAMILIES = Families()


def case_of(target):
    family, name = target.split("/")
    return parse_case(operators.FAMILIES.get(family) or FAMILIES[family], name)


def make_golden(case, folder):
    write_golden(case, folder)
    return Folder(folder, case.family.tensors(case))


def verdict_of(emulator, results, **criteria):
    """On results that the emulator rounds and stores. The criteria are its own but for these."""
    emulator.write(emulator.emulate(results) if isinstance(results, str) else emulator.stored(results))
    return run_trial(emulator.golden, wrote(emulator.folder), replace(emulator.criteria, **criteria)).record


def patterns_of(verdict):
    return [pattern for output in verdict["outputs"] for pattern in output["patterns"]]


def bench_with(folder, outputs, results, inputs=(), **members):
    """For an operator with these outputs, whose reference gives `results` or `results(golden, rounding)`."""
    inputs = dict(inputs)
    tensors = [
        Tensor(file, x.dtype.name, {f"axis {axis}": size for axis, size in enumerate(x.shape)})
        for file, x in inputs.items()
    ]
    family = Family(
        name="own",
        pattern="own_{n}",
        fields=[Field("n")],
        tensors=lambda case: tensors,
        generate=lambda case: inputs,
        outputs=lambda case: outputs,
        reference=lambda case, golden, rounding: results(golden, rounding) if callable(results) else results,
        **{"rounding": {"output": "float32"}} | members,
    )
    return Bench(parse_case(family, "own_1"), folder)


class Bench:
    """A case with its golden, and right outputs in `arrays` that a test may spoil before `check`."""

    def __init__(self, case, folder):
        self.case = case_of(case) if isinstance(case, str) else case
        self.folder, self.output = folder, folder / "output"
        self.golden = make_golden(self.case, folder / "golden")
        self.expected = Golden.of(self.case, folder / "golden")
        outputs = list(self.case.family.outputs(self.case))
        self.arrays = {
            output.tensor.file: output.rows_of(self.golden[output.golden])[:].astype(
                numpy_dtype(output.tensor.dtype)
            )
            for output in outputs
            if output.layout == outputs[0].layout and output.golden
        }

    def check(self, arrays=None, **criteria):
        self.output.mkdir(parents=True, exist_ok=True)
        for stale in self.output.iterdir():
            stale.unlink()
        for file, array in (self.arrays if arrays is None else arrays).items():
            np.ascontiguousarray(array).tofile(self.output / file)
        return run_trial(self.expected, wrote(self.output), Criteria(**criteria), self.folder / "heat").record
