"""Cases that are listed with a shape, a dtype and a range for each input."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelgold.numerics.formats import Array, dtype_name, numpy_dtype
from kernelgold.rank.calling import Shape, leaves, replaced
from kernelgold.suites.task import Row
from kernelgold.system.errors import Refusal

_LEAST_SIZE = 8  # a smaller attribute is more likely an axis or a mode than a size
_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


@dataclass(frozen=True)
class Drawn:
    shape: Shape
    dtype: str
    values: Sequence[float | None]  # its range, as it is written


def _is_flat(written: Any) -> bool:
    return not (isinstance(written, list | tuple) and any(isinstance(own, list | tuple) for own in written))


def nth(listed: Sequence[Any], index: int) -> Any:
    """A short list repeats its last entry."""
    return listed[min(index, len(listed) - 1)] if listed else None


def dtype_in(written: Any) -> str:
    name = dtype_name(str(next(iter(leaves(written)), None)))
    if (name := "float64" if name == "double" else name) not in _DTYPES:
        raise Refusal(f"the dtype {written} is not supported")
    return name


def _range_in(written: Any) -> list[float | None]:
    while not _is_flat(written):
        written = written[0]
    listed = written if isinstance(written, list | tuple) else [] if written is None else [written]
    try:
        return [own if own is None or isinstance(own, int) else float(own) for own in listed]
    except (TypeError, ValueError):
        raise Refusal(f"{written} is no range") from None


def drawn_each(shapes: Sequence[Any], dtypes: Any, ranges: Any) -> list[Any]:
    """For each shape a Drawn, None, or a list of them. One dtype or one range holds for all."""

    def drawn(index: int, shape: Any) -> Any:
        dtype = nth(dtypes, index) if isinstance(dtypes, list | tuple) else dtypes
        values = ranges if _is_flat(ranges) else nth(ranges, index)
        if not _is_flat(shape):
            return drawn_each(shape, dtype, values)
        if shape is None or (isinstance(shape, list | tuple) and None in shape):
            return None
        if not (isinstance(shape, list | tuple) and all(type(size) is int and size >= 0 for size in shape)):
            raise Refusal(f"{shape} is no shape")
        return Drawn(tuple(shape), dtype_in(dtype), _range_in(values))

    return [drawn(index, shape) for index, shape in enumerate(shapes)]


def is_float(dtype: str) -> bool:
    return "float" in dtype


def ends_of(dtype: str) -> tuple[float, float]:
    if is_float(dtype):
        return -(largest := float(ml_dtypes.finfo(numpy_dtype(dtype)).max)), largest
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def uniform(random: np.random.Generator, drawn: Drawn, low: float, high: float) -> Array:
    """With both ends, as far as the dtype reaches."""
    least, most = ends_of(drawn.dtype)
    low, high = sorted(max(least, min(most, end)) for end in (low, high))
    if not is_float(drawn.dtype):
        return random.integers(int(low), int(high), drawn.shape, np.dtype(drawn.dtype), endpoint=True)
    values = np.empty(drawn.shape, numpy_dtype(drawn.dtype))
    for start in range(0, values.size, step := 1 << 20):
        share = random.random(min(step, values.size - start))
        values.reshape(-1)[start : start + step] = np.clip(low * (1 - share) + high * share, low, high)
    return values


@dataclass(frozen=True, kw_only=True)
class ListedRow(Row):
    inputs: Mapping[str, Any]  # by name, as `drawn_each` gives them
    attributes: Mapping[str, Any]

    @abstractmethod
    def draw(self, random: np.random.Generator, drawn: Drawn) -> Array: ...

    def numbers(self) -> Collection[int]:
        return {size for own in leaves(self.inputs) for size in own.shape}

    def numbers_beyond(self, most: int) -> Collection[int]:
        shapes = (own.shape for own in leaves(self.inputs))
        return {
            size for own in shapes if math.prod(self.scaled_sizes(own)) > most for size in own
        } or self.numbers()

    def scaled_sizes(self, value: Any, least: int = 0) -> Any:
        return replaced(
            value, lambda own: self.scale.get(own, own) if type(own) is int and own >= least else own
        )

    def scaled_attributes(self) -> dict[str, Any]:
        return {name: self.scaled_sizes(value, _LEAST_SIZE) for name, value in self.attributes.items()}

    def _scaled(self, drawn: Drawn) -> Drawn:
        """Integers that reach past the middle of an axis are taken for indices into it."""

        def end(value: Any) -> Any:
            if (
                is_float(drawn.dtype)
                or value is None
                or not _LEAST_SIZE - 1 <= (size := abs(value)) < math.inf
            ):
                return value
            ends = [new - (old > size) for old, new in self.scale.items() if size <= old <= 2 * size]
            return int(math.copysign(min(size, *ends), value)) if ends else value

        return Drawn(self.scaled_sizes(drawn.shape), drawn.dtype, list(map(end, drawn.values)))

    def tensors(self, seed: int | None) -> dict[str, Any]:
        """Without a seed they take no memory."""
        random = np.random.default_rng([seed or 0, *self.name.encode()])

        def made(drawn: Drawn | None) -> Array | None:
            if drawn is None:
                return None
            if seed is None:
                return np.broadcast_to(np.zeros((), numpy_dtype(drawn.dtype)), self._scaled(drawn).shape)
            return self.draw(random, self._scaled(drawn))

        return {name: replaced(own, made) for name, own in self.inputs.items()}
