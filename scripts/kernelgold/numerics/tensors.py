"""Tensors as raw bytes, in files or in memory, which are read and written a few rows at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from kernelgold.numerics.formats import PACKED, QUANTISED, Array, numpy_dtype, quantise
from kernelgold.system.blocks import row_blocks
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.files import next_data


@dataclass(frozen=True)
class Tensor:
    """A raw little-endian file in C order. `axes` maps each axis's name to its length."""

    file: str
    dtype: str
    axes: Mapping[str, int]
    staged: bool = True  # whether the program gets a copy
    filled: float = 1.0  # the share that takes disk space, the rest being a hole of zeros
    _: KW_ONLY
    name: str = ""  # what functions call it, if not its file's stem
    rank: int | None = None  # the one rank whose input it is
    input: bool = True  # a staged file may be there for other reasons
    changes: bool = False  # the kernel may overwrite it
    holds: str = ""  # the dtype of its numbers, if the file stores them in a wider one

    def __post_init__(self) -> None:
        if self.dtype in PACKED and self.shape[-1] % 2:
            raise Refusal(f"{self.file} is {self.dtype}, so its last axis must be even, not {self.shape[-1]}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.axes.values())

    @property
    def argument(self) -> str:
        return self.name or re.sub(r"\W", "_", Path(self.file).stem)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size // 2 if self.dtype in PACKED else self.size * numpy_dtype(self.dtype).itemsize

    def at(self, path: Path, memory: Array | None = None) -> TensorFile:
        return TensorFile(path, numpy_dtype(self.dtype), self.shape, 0, self.dtype in PACKED, memory)


def stored_bytes(values: Array, dtype: str) -> Array:
    """The bytes of a file of these values. For a packed dtype they are rounded to nearest and clamped."""
    element = numpy_dtype(dtype)
    if values.dtype != element and dtype in PACKED:
        values = quantise(values, QUANTISED[element.name])
    raw = np.ascontiguousarray(values, element).reshape(-1).view(np.uint8)
    return (raw[0::2] & 15) | (raw[1::2] << 4) if dtype in PACKED else raw


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Checks see every tensor as a matrix: the last axis is its columns, and a vector is one column."""
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)


class Rows(Protocol):
    """An array, or something that reads rows of one when sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


@dataclass(frozen=True)
class TensorFile:
    """Slice it along the first axis to read those rows; `[:]` reads all."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    first: int = 0  # the element of the file at which it begins
    packed: bool = False
    memory: Array | None = None  # its bytes, if it has no file

    def __getitem__(self, rows: slice, /) -> Array:
        start, stop, step = rows.indices(self.shape[0])
        if step != 1:
            raise IndexError("a tensor file is read in consecutive rows")
        shape = (max(0, stop - start), *self.shape[1:])
        first, count = self.first + start * math.prod(shape[1:]), math.prod(shape)
        if not self.packed:
            raw = self._bytes(first * self.dtype.itemsize, count * self.dtype.itemsize)
        else:
            pairs = self._bytes(first // 2, (first % 2 + count + 1) // 2)
            raw = np.stack([pairs & 15, pairs >> 4], axis=1).ravel()[first % 2 :][:count]
        return raw.view(self.dtype).reshape(shape)

    def _bytes(self, first: int, length: int) -> Array:
        if self.memory is not None:
            return self.memory[first : first + length].copy()
        with self.path.open("rb", buffering=0) as file:
            if next_data(file.fileno(), first) >= first + length:
                return np.zeros(length, np.uint8)
            file.seek(first)
            return np.fromfile(file, np.uint8, length)

    def matrix(self) -> TensorFile:
        return replace(self, shape=matrix_shape(self.shape))

    def window(self, first_row: int, rows: int) -> TensorFile:
        first = self.first + first_row * math.prod(self.shape[1:])
        return replace(self, shape=(rows, *self.shape[1:]), first=first)


@dataclass(frozen=True)
class ComputedRows:
    """Rows that are made when they are read. `make` gets a slice with both its ends."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    make: Callable[[slice], Array]

    def __getitem__(self, rows: slice, /) -> Array:
        return self.make(slice(*rows.indices(self.shape[0])[:2]))


class Folder(Mapping[str, TensorFile]):
    """The tensors in a folder, by file name. `memory` has the bytes of those that are not on disk."""

    def __init__(
        self, path: Path, tensors: Iterable[Tensor], memory: Mapping[str, Array] | None = None
    ) -> None:
        self.path, self._absolute = path, path.absolute()  # a reference may change the working folder
        self.tensors, self._memory = {tensor.file: tensor for tensor in tensors}, memory

    def holding(self, tensors: Iterable[Tensor]) -> Folder:
        return Folder(self.path, tensors, self._memory)

    def size_of(self, file: str) -> int | None:
        """In bytes. None if it is missing."""
        if self._memory is not None:
            return self._memory[file].size if file in self._memory else None
        return path.stat().st_size if (path := self._absolute / file).is_file() else None

    def __getitem__(self, file: str) -> TensorFile:
        tensor = self.tensors[file]
        if (size := self.size_of(file)) != tensor.nbytes:
            due = f"{tensor.dtype} {list(tensor.shape)} takes {tensor.nbytes:,}"
            problem = "is missing" if size is None else f"has {size:,} bytes, but {due}"
            raise Refusal(f"{self.path / file} {problem}; is this the golden folder of this case?")
        return tensor.at(self._absolute / file, self._memory[file] if self._memory else None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)


def paired(*matrices: Rows) -> Iterator[tuple[Array, ...]]:
    """The same rows of each matrix, a block at a time, in float64."""
    for rows in row_blocks(matrices[0].shape[0], matrices[0].shape[1], block_size=1 << 18):
        yield tuple(matrix[rows].astype(np.float64) for matrix in matrices)


def zero_rows(rows: int, columns: int, dtype: str) -> Array:
    """Zeros that take no memory, and that the writer turns into a hole in the file."""
    return np.broadcast_to(np.zeros((), numpy_dtype(dtype)), (rows, columns))


class Writer:
    """Appends rows to the files of a folder, and holds each to its declared dtype and shape."""

    def __init__(self, path: Path, tensors: Iterable[Tensor]) -> None:
        self._path = path
        self._tensors = {tensor.file: tensor for tensor in tensors}
        self._rows = dict.fromkeys(self._tensors, 0)
        self._total = sum(tensor.size for tensor in self._tensors.values())
        self._written = 0

    def append(self, file: str, rows: Array) -> None:
        if file not in self._tensors:
            raise Refusal(f"the generator gave an {unknown('file', file, self._tensors)}")
        tensor, path, rows = self._tensors[file], self._path / file, np.asarray(rows)
        if rows.ndim != len(tensor.shape) or rows.shape[1:] != tensor.shape[1:]:
            raise Refusal(f"the generator gave {file} the shape {list(rows.shape)}, not {list(tensor.shape)}")
        if tensor.dtype in PACKED and rows.size % 2:
            raise Refusal(f"the generator gave {file} an odd number of elements, which cannot be packed")
        mode: Literal["ab", "wb"] = "ab" if self._rows[file] else "wb"
        if mode == "wb":
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as out:
            if rows.size and not any(rows.strides) and not any(rows.flat[:1].tobytes()):
                out.truncate(out.tell() + tensor.nbytes * rows.size // tensor.size)
            else:
                out.write(stored_bytes(rows, tensor.dtype).data)
        self._rows[file] += len(rows)
        self._written += rows.size

    def percent(self) -> str:
        return f"{self._written / max(1, self._total):.0%}"

    def finish(self) -> None:
        for tensor in (own for own in self._tensors.values() if not own.shape[0]):
            self.append(tensor.file, np.zeros(tensor.shape, numpy_dtype(tensor.dtype)))
        if problems := [
            f"the generator gave {self._rows[file]} rows of {file}, not {tensor.shape[0]}"
            for file, tensor in self._tensors.items()
            if self._rows[file] != tensor.shape[0]
        ]:
            raise Refusal(*problems)
