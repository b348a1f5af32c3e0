"""Make inputs: for a family that has no generator of its own, and for the calls beside the judged one."""

import filecmp
from collections import UserDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from kernelgold.numerics.formats import FORMATS, Array, numpy_dtype, round_to
from kernelgold.numerics.profiles import PROFILES, SPECIAL, with_profile
from kernelgold.numerics.tensors import Folder, Tensor, Writer
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.family import Blocks, Case, Declined, generated, stream
from kernelgold.operator.field import Value
from kernelgold.operator.formula import bind, formula_of
from kernelgold.operator.ranges import Ranged
from kernelgold.system.blocks import one_blas_thread, row_blocks
from kernelgold.system.errors import Refusal

ALL_PROFILES = (*PROFILES, "small")


def _with_the_profile(tensors: Sequence[Tensor]) -> Tensor | None:
    """The first input of floats with no range. The others are taken to be weights."""
    return next((own for own in tensors if "float" in own.dtype and not isinstance(own, Ranged)), None)


def _drawn(case: Case, tensors: Sequence[Tensor], files: Collection[str]) -> Iterator[dict[str, Array]]:
    first = _with_the_profile(tensors)
    for index, tensor in enumerate(tensors):
        if tensor.file not in files:
            continue
        if not tensor.size:
            yield {tensor.file: np.zeros(tensor.shape, numpy_dtype(tensor.dtype))}
            continue
        random, dtype = np.random.default_rng((case.seed, index)), numpy_dtype(tensor.dtype).name
        profile = case.inputs if tensor is first else "normal"
        for rows in row_blocks(tensor.shape[0], tensor.size // tensor.shape[0]):
            shape = (rows.stop - rows.start, *tensor.shape[1:])
            if isinstance(tensor, Ranged):
                yield {tensor.file: tensor.drawn(random, shape)}
            elif "float" in dtype:
                scale = np.float32(1e-3 if profile == "small" else 1)
                yield {tensor.file: with_profile(random.standard_normal(shape, np.float32) * scale, profile)}
            else:
                bits = 1 if dtype == "bool" else 4 if dtype.endswith("int4") else 8
                lowest = -(1 << bits - 1) if dtype.startswith("int") else 0
                yield {tensor.file: random.integers(0, 1 << bits, shape) + lowest}


def drawn_whole(case: Case, tensors: Sequence[Tensor]) -> dict[str, Array]:
    """By file, each in its dtype. They have no `special` rows yet."""
    blocks = list(_drawn(case, tensors, [tensor.file for tensor in tensors]))
    return {
        own.file: np.concatenate([block[own.file] for block in blocks if own.file in block]).astype(
            numpy_dtype(own.dtype)
        )
        for own in tensors
    }


def _special(case: Case, tensors: Sequence[Tensor]) -> dict[str, Array]:
    from kernelgold.operator.special import with_special_rows

    inputs, first, formula = drawn_whole(case, tensors), _with_the_profile(tensors), formula_of(case.family)
    if first and first.size and formula:
        before, inputs[first.file] = (
            inputs[first.file],
            with_special_rows(inputs, first, bind(formula, case), case.seed),
        )
        if before.tobytes() != inputs[first.file].tobytes():
            return inputs
    raise IdleProfile(f"`inputs: {SPECIAL}` has no value that the reference takes on {case.stem}: drop it")


def completed(
    generate: Callable[[Case], Blocks[Array]] | None,
    case: Case,
    tensors: Sequence[Tensor],
    optional: Collection[str],
) -> Iterator[Mapping[str, Array]]:
    """What `generate` gives, and random data for the `optional` files that it leaves out."""
    lacking = set(optional)
    if not generate and case.inputs == SPECIAL:
        yield _special(case, tensors)
        return
    for block in stream(generate, case) if generate else ():
        lacking -= block.keys()
        for tensor in tensors:
            if isinstance(tensor, Ranged) and tensor.file in block:
                tensor.require_within(block[tensor.file])
        yield block
    yield from _drawn(case, tensors, lacking)


class IdleProfile(Declined):
    """The generator does not follow the profile, so one case would have two names."""


class _Values(UserDict[str, Value]):
    """A generator with a state of its own gives other data on each call, whatever the profile."""

    was_asked = False

    def __getitem__(self, name: str) -> Value:
        self.was_asked |= name == "inputs"
        return super().__getitem__(name)


def _digest(block: Mapping[str, Array]) -> list[bytes]:
    return [xxhash.xxh3_128_digest(np.asarray(rows).tobytes()) for rows in block.values()]


def _with_its_name(case: Case, values: Mapping[str, Value]) -> Case:
    """A generator may take its seed from the name, which is not following the profile."""
    vars(other := replace(case, values=values))["name"] = case.name
    return other


def profiled(generate: Callable[[Case], Blocks[Array]], case: Case) -> Iterator[Mapping[str, Array]]:
    """What `generate` gives. A profile must change its data, unless that is positive already."""
    usual = case.family.field("inputs").default
    if usual is None or case.inputs == usual or case.inputs not in (*ALL_PROFILES, SPECIAL):
        yield from stream(generate, case)
        return
    values, digests, is_as_asked = _Values(case.values), [], False
    for block in stream(generate, _with_its_name(case, values)):
        digests.append(_digest(block))
        is_as_asked |= case.inputs == "positive" and any((np.asarray(x) >= 0).all() for x in block.values())
        yield block
    plain = stream(generate, _with_its_name(case, {**case.values, "inputs": usual}))
    is_changed = is_as_asked or any(_digest(block) != own for block, own in zip(plain, digests, strict=False))
    if not (values.was_asked and is_changed):
        raise IdleProfile(
            f"`inputs: {case.inputs}` has no effect on the data of {case.family.name}: drop it, or have "
            "`generate` follow `case.inputs`, as with kernelgold.with_profile"
        )


def with_another_seed(case: Case) -> Case | None:
    if type(seed := case.values.get("seed")) is not int:
        return None
    try:
        other = generated(case).replace(seed=seed ^ 1)
    except Refusal:
        return None
    return other if inputs_of(other) == inputs_of(case) else None


def write_inputs(case: Case, folder: Path) -> None:
    """The generator is left as soon as it has given them."""
    tensors = inputs_of(case)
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
    """Rows are rotated, and floats with no range halved. Wide integers may be indices, so they may stay."""
    writer, stored = Writer(folder, tensors), Folder(data, tensors)
    plain = [t.file for t in tensors if "float" in t.dtype or stored[t.file].dtype.itemsize == 1]
    for tensor in tensors:
        for rows in row_blocks(tensor.shape[0], tensor.size // max(1, tensor.shape[0])):
            values = stored[tensor.file][rows]
            if tensor.file in plain or not plain:
                values = np.roll(values, 1, axis=-1)
            if (format := tensor.holds or tensor.dtype) in FORMATS and not isinstance(tensor, Ranged):
                values = round_to(values.astype(np.float32) / 2, format)
            writer.append(tensor.file, values)
    writer.finish()


def write_other_inputs(case: Case, data: Path, folder: Path) -> None:
    """Those of another seed; else the ones in `data`, altered."""
    tensors = inputs_of(case)
    if other := with_another_seed(case):
        try:
            write_inputs(other, folder)
        except Declined:
            other = None
    if not other or all(filecmp.cmp(data / t.file, folder / t.file, shallow=False) for t in tensors):
        _alter(tensors, data, folder)
