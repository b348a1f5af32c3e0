"""How much of their error the elements of a row, or of a column, have in common across the replicas."""

import math
from functools import lru_cache

import numpy as np

from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import matrix_shape
from kernelgold.numerics.uncertainty import Amount

_ROWS, _COLUMNS = 256, 96  # that are looked at
_HARMLESS = 0.1  # a correlation that leaves a hundred independent errors


def _correlation(errors: Array) -> tuple[Array, Array]:
    """From [groups, replicas, elements], each group's mean squared correlation, and that figure's σ."""
    replicas, count = errors.shape[1], (errors != 0).any(axis=1).sum(axis=1)
    gram, pairs = errors @ errors.swapaxes(1, 2), np.maximum(count * (count - 1), 1)
    seen = (np.square(gram, dtype=np.float64).sum(axis=(1, 2)) - count) / pairs
    return np.where(count > 1, (seen - 1 / replicas) / (1 - 1 / replicas), 0), 2 / replicas / np.sqrt(pairs)


def _shares(errors: Array, picked: Array, length: int) -> Array:
    """A group's own where that stands out from chance, and else that of all."""
    squares, chance = _correlation(errors)
    common = max(0.0, squares.mean() - chance.mean() / math.sqrt(len(squares)))
    own = np.sqrt(np.clip(np.maximum(squares - 2 * chance, common), 0, 1))
    if len(picked) == length:
        return np.asarray(own)
    shares = np.full(length, np.quantile(own, 0.9))
    shares[picked] = own
    return shares


@lru_cache(16)
def _picked(rows: int, columns: int) -> list[Array]:
    random = np.random.default_rng(0)
    pairs = (rows, _ROWS), (columns, _COLUMNS)
    return [np.sort(random.choice(length, min(length, most), replace=False)) for length, most in pairs]


class Sample:
    def __init__(self, value: Array) -> None:
        shape = value.shape
        self._shape, self._matrix, self._errors = shape, matrix_shape(shape), list[Array]()
        self._rows, self._columns = _picked(*self._matrix)
        self._places = self._rows[:, None] * self._matrix[1] + self._columns
        self._signs = np.sign(np.nan_to_num(self.part(value)))

    def part(self, values: Amount) -> Array:
        """The elements that are looked at."""
        whole = values if np.shape(values) == self._shape else np.broadcast_to(values, self._shape)
        return np.asarray(np.ravel(whole).take(self._places))

    def add_part(self, part: Array) -> None:
        self._errors.append(part)

    def add(self, deviation: Array) -> Array:
        self.add_part(self.part(deviation))
        return deviation

    def centred(self) -> "Sample":
        self._errors = list(self._errors - np.mean(self._errors, axis=0))
        return self

    def shares(self) -> tuple[Amount, Amount, float]:
        """By row, by column, and the share of σ that elements have in common which have neither in common."""
        if not self._errors:
            return 0.0, 0.0, 0.0
        wide = np.stack(self._errors)
        sizes = np.sqrt(np.square(wide).sum(axis=0))
        errors = np.divide(wide, sizes, out=np.zeros_like(wide), where=sizes > 0).astype(np.float32)
        by_row = _shares(np.ascontiguousarray(errors.transpose(1, 0, 2)), self._rows, self._matrix[0])
        by_column = _shares(np.ascontiguousarray(errors.transpose(2, 0, 1)), self._columns, self._matrix[1])
        # The two corners that have no row and no column in common, with every other one of each.
        a, b = (corner.reshape(len(errors), -1) for corner in (errors[:, ::2, ::2], errors[:, 1::2, 1::2]))
        pairs, replicas = int((a != 0).any(axis=0).sum()) * int((b != 0).any(axis=0).sum()), len(errors)
        across = ((a @ a.T).astype(np.float64) * (b @ b.T)).sum() / max(1, pairs) - 1 / replicas
        # Errors that a row shares are not independent draws, so chance goes by the rows.
        chance = (
            (
                1 / math.sqrt(max(1, pairs))
                + float(np.mean(by_row**2) / len(self._rows) + np.mean(by_column**2) / len(self._columns))
            )
            * 3
            / replicas
        )
        rows = by_row.reshape((*self._shape[:-1], 1) if len(self._shape) > 1 else self._shape)
        widely = 0.0
        if (
            pairs and across > 4 * chance
        ):  # as an error of scale, or as one of so few that an RMS would show it
            scale = np.square((errors * self._signs).sum(axis=(1, 2)) / np.count_nonzero(sizes)).sum()
            widely = math.sqrt(min(1, max(scale, (math.sqrt(across) - _HARMLESS) / (1 - _HARMLESS))))
        return rows, by_column.reshape(-1 if self._shape else ()), widely
