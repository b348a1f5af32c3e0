"""Cases whose inputs come from a capture: their sizes, and their golden files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelgold.numerics.formats import PACKED, QUANTISED, Array, numpy_dtype, quantise
from kernelgold.numerics.tensors import Folder, Tensor, Writer
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.capture_files import Captured, Saved, read_capture
from kernelgold.operator.family import Case, Family, capture_of, stream
from kernelgold.operator.field import Value
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import expanded

_PRIMES = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049, 1051, 1061, 1063, 1069, 1087, 1091, 1093, 1097)
RANK = "rank"  # the first axis of a tensor that each rank has; without it, all have the same


def capture_file(name: str, captures: Mapping[str, str]) -> Path:
    if name not in captures:
        raise Refusal(f"{unknown('capture', name, captures)}; name its file under `captures` in the config")
    return expanded(captures[name])


def _wanted(case: Case) -> list[Tensor]:
    if case.family.data.capture:
        return list(case.family.data.capture.tensors(case))
    wanted = {}
    for tensor in inputs_of(case):
        axes = tensor.axes if tensor.rank is None else {RANK: case.ranks, **tensor.axes}
        wanted[tensor.argument] = Tensor(tensor.argument, tensor.holds or tensor.dtype, axes)
    return list(wanted.values())


def _lengths(tensor: Tensor, saved: Saved) -> tuple[int | None, ...]:
    """Along the tensor's axes. Leading axes of 1 are dropped, and None stands for a rank that is left out."""
    shape = saved.shape
    while len(shape) > len(tensor.shape) and shape[0] == 1:
        shape = shape[1:]
    lacks_rank = next(iter(tensor.axes), "") == RANK and len(shape) == len(tensor.shape) - 1
    return (None, *shape) if lacks_rank else shape or (1,)


def _fits(tensor: Tensor, saved: Saved) -> bool:
    lengths = _lengths(tensor, saved)
    return len(lengths) == len(tensor.shape) and all(
        a in (None, b) for a, b in zip(lengths, tensor.shape, strict=True)
    )


def _lacking(case: Case, captured: Captured, path: Path) -> Iterator[str]:
    optional = case.family.data.capture.optional if case.family.data.capture else ()
    held = ", ".join(captured.tensors)
    for tensor in (t for t in _wanted(case) if t.file not in (*captured.tensors, *optional)):
        yield f"{path} has no tensor {tensor.file} [{', '.join(tensor.axes)}]; it has {held[:300] or 'none'}"


def _wrong_shape(tensor: Tensor, saved: Saved, path: Path, with_lengths: bool = True) -> str:
    due = ", ".join(f"{axis} {length}" if with_lengths else axis for axis, length in tensor.axes.items())
    return f"{tensor.file} in {path} is {list(saved.shape)}, and must be [{due}]"


def problems_with(case: Case, captured: Captured, path: Path) -> Iterator[str]:
    yield from _lacking(case, captured, path)
    for tensor in _wanted(case):
        if (saved := captured.tensors.get(tensor.file)) and not _fits(tensor, saved):
            yield _wrong_shape(tensor, saved, path)


def fields_from(
    family: Family, given: Mapping[str, Value], captured: Captured, path: Path
) -> dict[str, Value]:
    """`given`, and the fields that the capture settles. Each size is tried as a prime, to see its axes."""
    values = {
        f.name: f.read(captured.values[f.name])
        for f in family.fields
        if f.name in captured.values and not (f.when_off and captured.values[f.name] == "-1")  # a usual "off"
    } | dict(given)
    usual = {f.name: f.default if f.default is not None else (*f.choices, 1)[0] for f in family.fields}
    sizes = [f.name for f in family.fields if f.is_size and f.name not in values]
    primes = dict(zip(sizes, _PRIMES, strict=False))
    probe = Case(family, usual | {size: 2 * prime for size, prime in primes.items()} | values)
    if problems := list(_lacking(probe, captured, path)):
        raise Refusal(*problems)
    pairs = [(t, captured.tensors[t.file]) for t in _wanted(probe) if t.file in captured.tensors]
    for tensor, saved in pairs:
        if len(lengths := _lengths(tensor, saved)) != len(tensor.shape):
            raise Refusal(_wrong_shape(tensor, saved, path, with_lengths=False))
        for probed, length in zip(tensor.shape, lengths, strict=True):
            own = [size for size, prime in primes.items() if probed and probed % (2 * prime) == 0]
            if len(own) == 1 and length is not None:
                values.setdefault(own[0], max(1, length * 2 * primes[own[0]] // probed))
    for field in (f for f in family.fields if f.name not in values and f.name not in family.audit.probes):
        if field.name in sizes and len(set(sizes) - values.keys()) == 1:
            lengths = tuple({length for _, saved in pairs for length in saved.shape if length})
            choices: Sequence[Value] = sorted(
                {a // b for a in lengths for b in lengths if a and b and a % b == 0}
            )
        elif field.when_off and not field.is_real:
            choices = (False, True) if field.is_flag else sorted({0, *(s.shape[-1] for _, s in pairs)})
        else:
            choices = field.choices
        if (
            found := _only_choice(
                replace(probe, values={**probe.values, **values}), field.name, choices, captured
            )
        ) is not None:
            values[field.name] = found
    return values


def _only_choice(case: Case, field: str, choices: Sequence[Value], captured: Captured) -> Value | None:
    """The one with which most tensors have their shape and dtype."""
    scores: dict[Value, int] = {}
    for choice in choices:
        with suppress(Refusal, ArithmeticError):
            pairs = (
                (t, captured.tensors.get(t.file))
                for t in _wanted(Case(case.family, {**case.values, field: choice}))
            )
            scores[choice] = sum(_fits(t, saved) + (t.dtype == saved.dtype) for t, saved in pairs if saved)
    best = [choice for choice, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 and (len(scores) > 1 or not case.family.field(field).choices) else None


def _values(tensor: Tensor, saved: Saved, path: Path) -> Array:
    """In the tensor's dtype. Floats may be rounded to it, and nothing else may change."""
    stored, dtype = saved.read(), numpy_dtype(tensor.dtype)
    if stored.dtype.kind in "cOSUM":
        raise Refusal(f"{tensor.file} in {path} is {stored.dtype}, not {tensor.dtype}")
    with np.errstate(all="ignore"):
        cast = stored.astype(dtype, copy=False)
        spoiled = (
            ~np.isfinite(cast) & np.isfinite(stored)
            if "float" in dtype.name
            else cast.astype(stored.dtype) != stored
        )
        troubles = {"a NaN": np.isnan(stored), f"a value that {tensor.dtype} cannot hold": spoiled}
    for trouble, mask in troubles.items():
        if mask.any():
            at = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
            more = f", and {mask.sum() - 1:,} more" if mask.sum() > 1 else ""
            raise Refusal(f"{tensor.file} in {path} has {trouble}: {stored[at]} at {list(at)}{more}")
    return np.broadcast_to(cast.reshape([length or 1 for length in _lengths(tensor, saved)]), tensor.shape)


def _write_plainly(case: Case, arrays: Mapping[str, Array], writer: Writer, folder: Path) -> None:
    """Each golden file that is no input must be a result of the reference."""
    inputs, outputs = inputs_of(case), [o for o in case.family.outputs(case) if o.golden and o.reference]
    if (
        others := {t.file for t in case.family.tensors(case)}
        - {t.file for t in inputs}
        - {o.golden for o in outputs}
    ):
        raise Refusal(
            f"{case.family.name} needs a `capture`, which says how {min(others)} comes from the inputs"
        )
    for tensor in inputs:
        writer.append(
            tensor.file,
            arrays[tensor.argument] if tensor.rank is None else arrays[tensor.argument][tensor.rank],
        )
    golden, results = Folder(folder, case.family.tensors(case)), dict[str, list[Array]]()
    with np.errstate(all="ignore"):
        for block in (
            stream(case.family.reference, case, golden, case.family.rounding_for(case, {}))
            if outputs and case.family.reference
            else ()
        ):
            for name, estimate in block.items():
                results.setdefault(name, []).append(estimate.value.ravel())
    files = {output.golden: str(output.reference) for output in outputs}
    for tensor in (tensor for tensor in case.family.tensors(case) if tensor.file in files):
        values = np.concatenate(results[files[tensor.file]]).reshape(tensor.shape)
        format = QUANTISED.get(PACKED.get(tensor.dtype, tensor.dtype))
        writer.append(tensor.file, quantise(values, format) if format else values)


def write_from_capture(case: Case, captures: Mapping[str, str], writer: Writer, folder: Path) -> None:
    captured = read_capture(path := capture_file(capture_of(case), captures))
    if problems := list(problems_with(case, captured, path)):
        raise Refusal(*problems)
    arrays = {
        t.file: _values(t, captured.tensors[t.file], path)
        for t in _wanted(case)
        if t.file in captured.tensors
    }
    if not case.family.data.capture:
        return _write_plainly(case, arrays, writer, folder)
    for block in stream(case.family.data.capture.generate, case, arrays):
        for file, rows in block.items():
            writer.append(file, rows)
    return None
