"""Valid inputs of a case's shapes that are not its own, for a kernel's first call."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernelgold.numerics.formats import FORMATS, round_to
from kernelgold.numerics.tensors import Folder, Tensor, Writer
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.case import Case, generated
from kernelgold.operator.family import stream
from kernelgold.system.blocks import one_blas_thread, row_blocks
from kernelgold.system.errors import Refusal


def _with_another_seed(case: Case, tensors: Sequence[Tensor]) -> Case | None:
    if type(seed := case.values.get("seed")) is not int:
        return None
    try:
        other = generated(case).replace(seed=seed ^ 1)
    except Refusal:
        return None
    return other if inputs_of(other) == list(tensors) else None


def _generate(case: Case, tensors: Sequence[Tensor], folder: Path) -> None:
    """The generator is left as soon as it has given the inputs."""
    writer, lacking = Writer(folder, tensors), {tensor.file: tensor.shape[0] for tensor in tensors}
    with one_blas_thread():
        for block in stream(case.family.generate, case):
            for file in block.keys() & lacking.keys():
                writer.append(file, block[file])
                lacking[file] -= len(block[file])
            if not any(lacking.values()):
                break
    writer.finish()


def _alter(tensors: Sequence[Tensor], data: Path, folder: Path) -> None:
    """Rows are rotated, and floats halved. Wide integers may be indices, so they stay if they can."""
    writer, stored = Writer(folder, tensors), Folder(data, tensors)
    plain = [t.file for t in tensors if "float" in t.dtype or stored[t.file].dtype.itemsize == 1]
    for tensor in tensors:
        for rows in row_blocks(tensor.shape[0], tensor.size // max(1, tensor.shape[0])):
            values = stored[tensor.file][rows]
            if tensor.file in plain or not plain:
                values = np.roll(values, 1, axis=-1)
            if (format := tensor.holds or tensor.dtype) in FORMATS:
                values = round_to(values.astype(np.float32) / 2, format)
            writer.append(tensor.file, values)


def write_other_inputs(case: Case, data: Path, folder: Path) -> None:
    """Those of another seed; else the ones in `data`, altered."""
    tensors = inputs_of(case)
    if other := _with_another_seed(case, tensors):
        _generate(other, tensors, folder)
    if not other or all(filecmp.cmp(data / t.file, folder / t.file, shallow=False) for t in tensors):
        _alter(tensors, data, folder)
