"""The values that an input takes, such as `[0, vocab) or -100`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.numerics.tensors import Tensor
from kernelgold.operator.field import Value
from kernelgold.system.errors import Refusal

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|inf"
_FACTOR = rf"(?:{_NUMBER}|[a-z][a-z0-9_]*)"
_BOUND = rf"\s*([+-]?{_FACTOR}(?:\*{_FACTOR})*)\s*"
_RANGE = re.compile(rf"([\[(]){_BOUND},{_BOUND}([\])])(?:\s*or\s{_BOUND})?")
_BESIDES = 1 / 8  # the share of the elements that have the value after `or`


@dataclass(frozen=True, kw_only=True)
class Ranged(Tensor):
    """An input with a range. Its dtype holds `least`, `most` and `besides` exactly."""

    least: float
    most: float
    besides: float | None

    def drawn(self, random: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Evenly. Kernels go wrong at the first and the last index, so those always occur."""
        besides, dtype = [] if self.besides is None else [self.besides], numpy_dtype(self.dtype)
        values: Array
        if "float" in dtype.name:
            share = random.random(shape)
            values = np.clip(self.least * (1 - share) + self.most * share, self.least, self.most)
            certain = [values.flat[0], *besides]
        else:
            wide: Any = np.uint64 if dtype == np.uint64 else np.int64
            values = random.integers(int(self.least), int(self.most), shape, wide, endpoint=True)
            certain = [self.most, self.least, *besides]
        if besides:
            values[random.random(shape) < _BESIDES] = self.besides
        places = random.choice(values.size, min(values.size, len(certain)), replace=False)
        values.flat[places] = np.array(certain[: places.size], values.dtype)
        return values.astype(dtype)

    def require_within(self, values: Array) -> None:
        dtype = numpy_dtype(self.dtype)
        stored = np.asarray(values).astype(dtype if "float" in dtype.name else np.asarray(values).dtype)
        stored = stored if stored.dtype.kind in "iu" else stored.astype(np.float64)
        is_within = (stored >= self.least) & (stored <= self.most)
        if (
            outside := stored[~(is_within if self.besides is None else is_within | (stored == self.besides))]
        ).size:
            raise Refusal(f"the generator gave {self.file} the value {outside[0]}, outside its range")


def _factors(bound: str) -> list[str]:
    return bound.lstrip("+-").split("*")


def _value_of(bound: str, fields: Mapping[str, Value]) -> float:
    """Whole numbers stay exact."""
    value: float = -1 if bound.startswith("-") else 1
    for word in _factors(bound):
        factor = (
            int(word) if word.isdecimal() else float(word) if re.fullmatch(_NUMBER, word) else fields[word]
        )
        if isinstance(factor, str):
            raise Refusal(f"{word} is no number")
        value *= factor
    return value


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if "float" in dtype.name:
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return (0, 1) if dtype == np.bool_ else (int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max))


def _inside(end: float, is_open: bool, direction: int, dtype: np.dtype[Any]) -> float:
    """The dtype's nearest number on that side of `end`. It is beyond the dtype's limits if `end` is."""
    if "float" not in dtype.name:
        whole = math.ceil(end) if direction > 0 else math.floor(end)
        return whole + direction * (is_open and whole == end)
    lowest, largest = _limits(dtype)
    if not lowest <= end <= largest:
        return end
    near, limit = np.array([end, largest if direction > 0 else lowest], np.float64).astype(dtype)
    if (float(near) - end) * direction > 0 or (float(near) == end and not is_open):
        return float(near)
    return math.inf * direction if near == limit else float(np.nextafter(near, limit))


def _as_held(value: float, dtype: np.dtype[Any]) -> float:
    """Floats are rounded, and may be infinite if the dtype can be."""
    lowest, largest = _limits(dtype)
    if "float" not in dtype.name:
        if lowest <= value <= largest and value == int(value):
            return int(value)
    elif lowest <= value <= largest or (math.isinf(value) and float(dtype.type(value)) == value):
        return float(dtype.type(float(value)))
    raise Refusal(f"{dtype.name} cannot hold {value}")


@dataclass(frozen=True)
class Range:
    """As it is written. A bound is a product of numbers and fields."""

    text: str
    low: str
    high: str
    besides: str
    is_open: tuple[bool, bool]

    @staticmethod
    def read(text: str) -> Range:
        if not (match := _RANGE.fullmatch(text := text.strip())):
            raise Refusal(f"'{text}' is no range such as '[0.5, 2]' or '[0, vocab) or -100'")
        opening, low, high, closing, besides = match.groups("")
        if "nan" in (own := Range(text, low, high, besides, (opening == "(", closing == ")"))).fields:
            raise Refusal(f"{text} has a NaN, and an input cannot")
        return own

    @property
    def fields(self) -> list[str]:
        words = (word for bound in (self.low, self.high, self.besides) for word in _factors(bound))
        return [word for word in words if word and not re.fullmatch(_NUMBER, word)]

    def of(self, tensor: Tensor, fields: Mapping[str, Value]) -> Ranged:
        dtype, low, high = (
            numpy_dtype(tensor.dtype),
            *(_value_of(end, fields) for end in (self.low, self.high)),
        )
        shown = f"the range {self.text}" + "".join(
            f", with {name} {fields[name]}," for name in self.fields[:1]
        )
        if not (math.isfinite(low) and math.isfinite(high)):
            raise Refusal(f"{shown} needs finite ends")
        least, most = _inside(low, self.is_open[0], 1, dtype), _inside(high, self.is_open[1], -1, dtype)
        if least > most:
            raise Refusal(f"{shown} is empty" + (f" in {dtype.name}" if low < high else ""))
        lowest, largest = _limits(dtype)
        if least < lowest or most > largest:
            raise Refusal(f"{shown} does not fit {dtype.name}, which holds {lowest} to {largest}")
        besides = _as_held(_value_of(self.besides, fields), dtype) if self.besides else None
        return Ranged(**vars(tensor), least=least, most=most, besides=besides)
