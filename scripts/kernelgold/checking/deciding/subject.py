"""An output file that is to be judged, and the comparison that its rule asks for."""

from __future__ import annotations

import math
import operator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from kernelgold.checking.criteria import Declared, Tolerance
from kernelgold.checking.deciding.axes import Axes
from kernelgold.checking.deciding.choices import Largest, Ruled
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.following import chosen, computed_records, over_scales
from kernelgold.checking.deciding.storage import storage_of
from kernelgold.checking.expecting.golden import Golden, Reference
from kernelgold.checking.expecting.records import rest_in
from kernelgold.numerics.arithmetic import Guess
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import DOUBLE, Array
from kernelgold.numerics.remarks import Remarks
from kernelgold.numerics.tensors import ComputedRows, Folder, Rows, TensorFile, matrix_shape
from kernelgold.operator.output import Chosen, Exact, Output, Quantised, Rounded, Rule, TopK
from kernelgold.system.errors import Refusal, unknown

_NEAR = 0.02  # to a task's own finite result, where the reference has none
_SAMPLE = 1 << 15  # elements


def rule_of(output: Output) -> Rule:
    if output.rule is not None:
        if not (
            callable(output.rule) or isinstance(output.rule, Exact | Rounded | Quantised | TopK | Chosen)
        ):
            raise Refusal(
                f"the rule of {output.tensor.file} is {output.rule!r}, which is no rule of kernelgold's"
            )
        if isinstance(output.rule, type):
            raise Refusal(f"the rule of {output.tensor.file} lacks its brackets: {output.rule.__name__}()")
        return output.rule
    return Rounded() if output.reference else Exact()


def files_needed(output: Output) -> list[str] | None:
    """The other outputs without which it cannot be judged; None for all of them."""
    match rule_of(output):
        case Quantised(scale=str(file)) | Chosen(indices=file):
            return [file]
        case rule:
            return None if callable(rule) else []


def _exact(records: Array) -> Estimate:
    return Estimate(records["value"], rest=rest_in(records))


def _with_plus_inf(records: Rows) -> Rows:
    def read(rows: slice) -> Array:
        own = records[rows].copy()
        own["value"][np.isneginf(own["value"])] = np.inf
        return own

    return ComputedRows(records.shape, records.dtype, read)


@dataclass(frozen=True)
class Subject:
    golden: Golden
    output: Output
    written: Folder  # the files of its layout that have a right size
    declared: Declared

    @cached_property
    def actual(self) -> TensorFile:
        file = self.written[self.output.tensor.file]
        return replace(file, shape=self._matrix(file.shape))

    def _matrix(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """A vector is a column, unless a choice is made along it."""
        is_a_row = len(shape) == 1 and isinstance(rule_of(self.output), TopK | Chosen)
        return (1, shape[0]) if is_a_row else matrix_shape(shape)

    @cached_property
    def rows(self) -> int:
        used = self.output.used_rows if self.declared.ignore_padding else None
        return used(self.golden.tensors) if used else self.actual.shape[0]

    @cached_property
    def unjudged(self) -> Rows | None:
        if (own := self.golden.hooks.get("suite_result")) and self.output.reference:
            return self._as_the_task_has_it(own(self.output))
        if (mark := self.output.unjudged) is None:
            return None
        if not callable(mark):
            raise Refusal(f"`unjudged` of {self.output.tensor.file} must be a function of the golden folder")
        return self._mask("`unjudged`", mark(self.golden.tensors))

    def _as_the_task_has_it(self, result: Array) -> Rows | None:
        """An implementation may compute 0 × ∞ in the padding or not, and a partial sum may overflow or not.

        So where a task's own code and the reference differ on NaN or infinity, either answer is right.
        """
        actual, records = self.actual, self._reference().records
        if "float" not in actual.dtype.name or records.shape != actual.shape:
            return None

        def read(rows: slice) -> Array:
            with np.errstate(all="ignore"):
                parts = result.reshape(actual.shape)[rows], records[rows]["value"], actual[rows]
                own, expected, given = (x.astype(actual.dtype).astype(DOUBLE) for x in parts)
                agree = (np.isfinite(own) & np.isfinite(expected)) | np.isclose(own, expected, equal_nan=True)
                return np.asarray(~agree & np.isclose(given, own, _NEAR, 0, equal_nan=True))

        return ComputedRows((actual.shape[0], actual.shape[1]), np.dtype(bool), read)

    @property
    def is_the_tasks_own(self) -> bool:
        """Bit for bit what a task's reference gives, which may round more than its formula shows."""
        if not (own := self.golden.hooks.get("suite_result")) or not self.output.reference:
            return False
        with np.errstate(all="ignore"):
            return bool(own(self.output).astype(self.actual.dtype).tobytes() == self.actual[:].tobytes())

    @property
    def remarks(self) -> Remarks:
        return (
            self._reference().remarks
            if self.output.reference and not callable(self.output.rule)
            else Remarks()
        )

    @property
    def shows_choices(self) -> bool:
        """Whether it is its reference's result, element by element."""
        rule = rule_of(self.output)
        is_plain = isinstance(rule, Exact | Rounded) or (isinstance(rule, Quantised) and not rule.scale)
        return is_plain and not self.output.first_row and self.remarks.has_choices

    def declaring(self, declared: Declared) -> Subject:
        return replace(self, declared=declared)

    def guessing(self, guess: Guess) -> Subject:
        return self.declaring(
            replace(self.declared, arithmetic=replace(self.declared.arithmetic, guess=guess))
        )

    def comparison(self) -> Comparison:
        output, rule, golden = self.output, rule_of(self.output), self.golden.tensors
        if callable(rule):
            return self.ruled(self.written[output.tensor.file][:])
        if output.reference:
            whole = self._reference()
            records = replace(whole.records, shape=self._matrix(whole.shape))
            comparison = self._compared(records.window(output.first_row, self.actual.shape[0]), whole.format)
            if not (examined := self.golden.examined):
                return comparison
            each = self.actual.shape[0] // examined.length
            rows = (examined.rows[:, None] * each + np.arange(each)).ravel()
            return replace(comparison, examined=rows, is_sample=examined.is_sample)
        if output.golden not in golden or not isinstance(rule, Exact):
            or_golden = ", or a `golden` file to equal" if isinstance(rule, Exact) else ""
            raise Refusal(f"{output.tensor.file} needs a `reference`{or_golden}")
        self._require_shape(f"the golden file {output.golden}", (copied := golden[str(output.golden)]).shape)
        is_float = "float" in self.actual.dtype.name
        return self._dressed(Comparison(self.actual, output.rows_of(copied), self.rows), tolerant=is_float)

    @cached_property
    def first_rows(self) -> tuple[Comparison, set[str]]:
        return self.sample()

    def sample(self, tensors: Folder | None = None) -> tuple[Comparison, set[str]]:
        """The first rows, from the start of the reference alone, and its functions and expressions."""
        output, declared = self.output, self.declared
        golden = self.golden if tensors is None else replace(self.golden, tensors=tensors)
        rows, parts, passed = min(self.rows, max(1, _SAMPLE // self.actual.shape[1])), [], 0
        arithmetic = replace(declared.arithmetic, guess=declared.arithmetic.guess or Guess())
        with closing(golden.blocks(declared.rounding, arithmetic)) as blocks:
            for block in (block for block in blocks if block.name == output.reference):
                records = block.records.reshape(self._matrix(block.estimate.value.shape))
                parts.append(records[max(0, output.first_row - passed) :][:rows])
                if (passed := passed + len(records)) >= output.first_row + rows:
                    break
        comparison = self._compared(np.vstack(parts)[:rows], block.estimate.format)
        return replace(comparison, rows=rows), block.functions

    def ruled(self, values: Array) -> Comparison:
        """What the operator's own rule makes of these values."""
        rule, tensor = rule_of(self.output), self.output.tensor
        assert callable(rule)
        right = self._mask("rule", rule(values, self.golden.tensors, self.written))
        return self._dressed(Ruled(values.reshape(matrix_shape(tensor.shape)), right, self.rows), False)

    def _dressed(self, comparison: Comparison, tolerant: bool = True) -> Comparison:
        judge = self.declared.judge
        return replace(
            comparison,
            tolerance=judge if tolerant and isinstance(judge, Tolerance) else None,
            axes=Axes.of(
                self.output.tensor, as_row=self.actual.shape != matrix_shape(self.output.tensor.shape)
            ),
            unjudged=self.unjudged,
        )

    def _mask(self, giver: str, mask: object) -> Rows:
        tensor, given = self.output.tensor, np.asarray(mask)
        shape, (rows, columns) = tensor.shape or (1,), self.actual.shape
        fits = given.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(given.shape[::-1], shape[::-1], strict=False)
        )
        if given.dtype != bool or not fits:
            raise Refusal(
                f"the {giver} of {tensor.file} gave {given.dtype} {list(given.shape)}, "
                f"not booleans that broadcast to {list(shape)}"
            )
        whole = np.broadcast_to(given, shape).reshape(shape if len(shape) > 1 else (rows, columns))
        leading = whole.shape[:-1]

        def read(span: slice) -> Array:
            return whole[np.unravel_index(np.arange(span.start, span.stop), leading)].reshape(-1, columns)

        return ComputedRows((rows, columns), whole.dtype, read)

    def _reference(self) -> Reference:
        results = self.golden.references(self.declared.rounding, self.declared.arithmetic)
        if (name := self.output.reference) not in results:
            raise Refusal(f"{self.output.tensor.file} names an {unknown('reference', name, results)}")
        self._require_shape(f"the reference {name}", results[str(name)].shape)
        return results[str(name)]

    def _require_shape(self, what: str, shape: tuple[int, ...]) -> None:
        (rows, columns), (own_rows, own_columns) = self._matrix(shape), self.actual.shape
        chooses = isinstance(rule_of(self.output), TopK | Chosen)
        if rows < self.output.first_row + own_rows or (
            columns < own_columns if chooses else columns != own_columns
        ):
            raise self._wrong_shape(what, shape)

    def _wrong_shape(self, what: str, shape: tuple[int, ...]) -> Refusal:
        tensor = self.output.tensor
        return Refusal(
            f"{what} is {list(shape)}, and {tensor.file} is {list(tensor.shape)}: "
            "the operator is at fault, not the kernel"
        )

    def refuse_doubtful_shape(self) -> None:
        """A reference with more rows, or with its axes in another order, can be compared. If that fails,
        though, it says nothing of the kernel."""
        if not (name := self.output.reference) or callable(rule_of(self.output)):
            return
        shape = self._reference().shape
        if any(other.first_row for other in self.golden.outputs if other.reference == name):
            return
        ours, theirs = (
            {1, *accumulate(s[:-1] or self._matrix(s)[:1], operator.mul)}
            for s in (self.output.tensor.shape, shape)
        )
        if max(ours) != max(theirs) or not (ours <= theirs or theirs <= ours):
            raise self._wrong_shape(f"the reference {name}", shape)

    def _compared(self, records: Rows, has_format: str | None) -> Comparison:
        output, declared = self.output, self.declared
        records = _with_plus_inf(records) if declared.empty_is_plus_inf else records
        match rule := rule_of(output):
            case TopK():
                largest = Largest(self.actual, records, self.rows, sorted=rule.sorted, has_format=has_format)
                return self._dressed(largest, tolerant=False)
            case Chosen():
                if math.prod((indices := self.written[rule.indices]).shape) != output.tensor.size:
                    raise self._wrong_shape(rule.indices, indices.shape)
                records = chosen(
                    rule, records, has_format, replace(indices, shape=self.actual.shape), declared
                )
                has_format = None if rule.then else has_format
            case Quantised(scale=str(file)):
                scale = next(other.tensor for other in self.golden.outputs if other.tensor.file == file)
                records = over_scales(records, output.tensor, scale, self.written[file], rule.block, declared)
                has_format = None
            case Exact():
                whole, has_format = records, DOUBLE if has_format == DOUBLE else None
                records = computed_records(
                    (whole.shape[0], whole.shape[1]), declared, lambda rows: _exact(whole[rows])
                )
        storage = storage_of(self.golden, output, self.actual.dtype.name, declared, has_format)
        return self._dressed(Comparison(self.actual, records, self.rows, storage))
