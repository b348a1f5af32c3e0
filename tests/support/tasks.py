"""Small tasks in the formats of cann-bench, KernelBench and TTK."""

import csv
import io
from pathlib import Path
from textwrap import dedent

import numpy as np
import yaml

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.config.operators import task_entry
from kernelgold.numerics.tensors import Writer
from kernelgold.operator.family import make_case
from kernelgold.operator.golden import write_golden
from kernelgold.suites.family import family_of_task
from kernelgold.suites.survey import survey
from kernelgold.suites.tensors import as_numpy, copied
from kernelgold.trial.trial import run_trial, wrote


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text))
    return path


def cann_task(folder, golden, cases, inputs=("x",), outputs=("y",), **keys):
    """The golden's function is `op`."""
    declared = [own if isinstance(own, dict) else {"name": own} for own in outputs]
    operator = {"inputs": [{"name": own} for own in inputs], "outputs": declared, "schema": "op(...)"} | keys
    write(folder / "proto.yaml", yaml.safe_dump({"operator": operator}))
    listed = [{"case_id": at, "dtype": ["float32"]} | own for at, own in enumerate(cases, 1)]
    write(folder / "cases.yaml", yaml.safe_dump({"cases": listed}))
    write(folder / "golden.py", "import torch\nfrom torch import Tensor\n" + dedent(golden))
    return folder


def problem(file, forward, init="pass", inputs="[torch.rand(rows, width)]", sizes="rows, width = 6, 20"):
    text = f"""
        import torch
        from torch import nn

        class Model(nn.Module):
            def __init__(self, width):
                super().__init__()
                {init}

            def forward(self, x, *more):
                return {forward}

        {sizes}

        def get_inputs():
            return {inputs}

        def get_init_inputs():
            return [width]
        """
    return write(file, text)


def ttk_task(folder, golden, *rows):
    """The golden's function is `op`. Each row has only what differs from a float32 vector of 40."""
    usual = {"op_name": "op", "input_shapes": "((40,),)", "input_dtypes": "('float32',)"}
    usual |= {"output_shapes": "((40,),)", "output_dtypes": "('float32',)"}
    records = [{"testcase_name": f"t{at}"} | usual | own for at, own in enumerate(rows or [{}], 1)]
    sheet = csv.DictWriter(text := io.StringIO(), list({key: 0 for own in records for key in own}))
    sheet.writeheader()
    sheet.writerows(records)
    write(folder / "tests/st/arch35/ttk_kernel_op.csv", text.getvalue())
    heading = 'import numpy as np\n__golden__ = {"kernel": {"op": "op"}}\n'
    return write(folder / "tests/assets/golden.py", heading + dedent(golden))


class Task:
    """Read in this process."""

    def __init__(self, path, **keys):
        self.survey = survey("task", task_entry(path, keys))
        self.family, self._folder = family_of_task(self.survey), Path(path).parent / "made"
        self.cases = [make_case(self.family, values) for values in self.family.suite.cases]
        self.problems = [own.problem for own in self.survey.cases]

    def golden(self, at=0):
        assert not self.problems[at], self.problems[at]
        write_golden(case := self.cases[at], folder := self._folder / case.name)
        return Golden.of(case, folder)

    def inputs(self, at=0):
        tensors = self.golden(at).tensors
        return {own.argument: tensors[own.file][:] for own in self.survey.cases[at].inputs}

    def verdict(self, solution=None, at=0, then=lambda results: results):
        """Of the task's own golden, unless there is a solution. `then` changes the results, by name."""
        planned, golden = self.survey.cases[at], self.golden(at)
        given = {name: copied(own, self.survey.task.arrays) for name, own in self.inputs(at).items()}
        with np.errstate(all="ignore"):
            returned = planned.calling.bound(solution or planned.row.golden(), given)()
        results = then({name: as_numpy(own).copy() for name, own in planned.calling.named(returned).items()})
        writer = Writer(folder := self._folder / "output", tensors := [own.tensor for own in golden.outputs])
        for own in tensors:
            writer.append(own.file, results[own.argument].reshape(own.shape))
        return run_trial(golden, wrote(folder), Criteria(), diagnoses=False).record

    def statuses(self, *arguments, **keywords):
        """Ours, and the suite's."""
        verdict = self.verdict(*arguments, **keywords)
        return verdict["status"], verdict["vendor"]


def times(factor):
    return lambda results: {name: (own * factor).astype(own.dtype) for name, own in results.items()}
