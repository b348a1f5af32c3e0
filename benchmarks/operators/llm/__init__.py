"""The operators of examples/llm, with catalogues. Importing this needs torch."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import kernelgold as kg
from benchmarks.operators.llm.faulty import WRONG_INDICES
from benchmarks.operators.llm.right import OTHERS


def _tensor(values: kg.Array) -> torch.Tensor:
    raw = torch.from_numpy(np.array(values).view(np.uint8))
    return raw.view(getattr(torch, values.dtype.name))


def _catalogue(
    example: SimpleNamespace, case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]
) -> kg.Catalogue:
    files = [output.tensor for output in case.family.outputs(case)]
    inputs = {file.removesuffix(".bin"): _tensor(rows[:]) for file, rows in golden.items()}
    wide = {name: x.float() if x.dtype == getattr(torch, case.dtype) else x for name, x in inputs.items()}

    def run(kernel: Callable[..., Any], tensors: Mapping[str, Any], scaled: str = "") -> dict[str, kg.Array]:
        known = {**case.values, **tensors}
        returned = kernel(**{name: known[name] for name in inspect.signature(kernel).parameters})
        return {
            own.file: x.detach().double().numpy().reshape(own.shape) * (1.01 if own.file == scaled else 1)
            for own, x in zip(files, returned if len(files) > 1 else [returned], strict=True)
        }

    # The general faults spoil the first right kernel's results, which must not be rounded yet.
    right = {
        "the example's kernel in float32": partial(run, example.kernel, wide),
        "the example's kernel": partial(run, example.kernel, inputs),
        **{name: partial(run, other, inputs) for name, other in OTHERS[case.family.name].items()},
    }
    faulty = {
        **{f"{own.file} scaled by 1.01": partial(run, example.kernel, inputs, own.file) for own in files},
        **{
            name: partial(run, partial(fault, example), inputs)
            for name, fault in WRONG_INDICES[case.family.name].items()
        },
    }
    return kg.Catalogue(right, faulty)


def _family(name: str) -> kg.Family:
    """An import would leave bytecode in examples/, which `kernelgold init` copies."""
    example = SimpleNamespace(**run_path(str(Path(__file__).parents[3] / f"examples/llm/{name}.py")))
    family: kg.Family = replace(example.FAMILY, catalogue=partial(_catalogue, example))
    return family


FAMILIES = {name: _family(name) for name in OTHERS}
