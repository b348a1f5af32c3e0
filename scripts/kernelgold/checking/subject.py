"""An output file that is to be judged, and the comparison that its rule asks for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from kernelgold.checking.allowance import Storage
from kernelgold.checking.axes import Axes
from kernelgold.checking.choices import Largest, Ruled
from kernelgold.checking.comparison import Comparison
from kernelgold.checking.criteria import Declared, Tolerance
from kernelgold.checking.records import RECORD, Repeats, estimate_of, records_of
from kernelgold.checking.references import Reference, References, reference_blocks
from kernelgold.numerics.arithmetic import assuming
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import FORMATS, MX, QUANTISED, Array, format_of, numpy_dtype
from kernelgold.numerics.tensors import ComputedRows, Folder, Rows, TensorFile, matrix_shape
from kernelgold.numerics.uncertainty import Shift
from kernelgold.operator.family import Output
from kernelgold.operator.rules import Chosen, Exact, Quantised, Rounded, Rule, TopK
from kernelgold.system.errors import Refusal, unknown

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


@dataclass(frozen=True)
class Subject:
    references: References
    output: Output
    written: Folder  # the files of its layout that have a right size
    declared: Declared

    @cached_property
    def actual(self) -> TensorFile:
        return self.written[self.output.tensor.file].matrix()

    @cached_property
    def rows(self) -> int:
        used = self.output.used_rows if self.declared.ignore_padding else None
        return used(self.references.golden) if used else self.actual.shape[0]

    @cached_property
    def unjudged(self) -> Rows | None:
        mark = self.output.unjudged
        return self._mask("`unjudged`", mark(self.references.golden)) if mark else None

    def declaring(self, declared: Declared) -> Subject:
        return replace(self, declared=declared)

    def comparison(self) -> Comparison:
        output, rule, golden = self.output, rule_of(self.output), self.references.golden
        if callable(rule):
            return self.ruled(self.written[output.tensor.file][:])
        if output.reference:
            whole = self._reference()
            return self._compared(whole.records.window(output.first_row, self.actual.shape[0]), whole.format)
        if output.golden not in golden or not isinstance(rule, Exact):
            or_golden = ", or a `golden` file to equal" * isinstance(rule, Exact)
            raise Refusal(f"{output.tensor.file} needs a `reference`{or_golden}")
        self._require_shape(f"the golden file {output.golden}", (copied := golden[str(output.golden)]).shape)
        is_float = "float" in self.actual.dtype.name
        return self._dressed(Comparison(self.actual, output.rows_of(copied), self.rows), tolerant=is_float)

    def sample(self, golden: Folder | None = None) -> tuple[Comparison, set[str]]:
        """The first rows, from the start of the reference alone, and the functions that it uses."""
        references, output, declared = self.references, self.output, self.declared
        rows, parts, passed = min(self.rows, max(1, _SAMPLE // self.actual.shape[1])), [], 0
        blocks = reference_blocks(
            references.case, golden or references.golden, declared.rounding, declared.arithmetic
        )
        with closing(blocks):
            for block in (block for block in blocks if block.name == output.reference):
                parts.append(block.records[max(0, output.first_row - passed) :][:rows])
                if (passed := passed + len(block.records)) >= output.first_row + rows:
                    break
        return replace(
            self._compared(np.vstack(parts)[:rows], block.estimate.format), rows=rows
        ), block.functions

    def ruled(self, values: Array) -> Comparison:
        """What the operator's own rule makes of these values."""
        rule, tensor = rule_of(self.output), self.output.tensor
        assert callable(rule)
        right = self._mask("rule", rule(values, self.references.golden, self.written))
        return self._dressed(Ruled(values.reshape(matrix_shape(tensor.shape)), right, self.rows), False)

    def _dressed(self, comparison: Comparison, tolerant: bool = True) -> Comparison:
        judge = self.declared.judge
        return replace(
            comparison,
            tolerance=judge if tolerant and isinstance(judge, Tolerance) else None,
            axes=Axes.of(self.output.tensor),
            unjudged=self.unjudged,
        )

    def _mask(self, giver: str, mask: object) -> Rows:
        tensor, given = self.output.tensor, np.asarray(mask)
        shape, (rows, columns) = tensor.shape or (1,), matrix_shape(tensor.shape)
        fits = given.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(given.shape[::-1], shape[::-1], strict=False)
        )
        if given.dtype != bool or not fits:
            raise Refusal(
                f"the {giver} of {tensor.file} gave {given.dtype} {list(given.shape)}, "
                f"not booleans that broadcast to {list(shape)}"
            )
        whole, leading = np.broadcast_to(given, shape), shape[:-1] or shape

        def read(span: slice) -> Array:
            return whole[np.unravel_index(np.arange(span.start, span.stop), leading)].reshape(-1, columns)

        return ComputedRows((rows, columns), whole.dtype, read)

    def _reference(self) -> Reference:
        results = self.references.get(self.declared.rounding, self.declared.arithmetic)
        if (name := self.output.reference) not in results:
            raise Refusal(f"{self.output.tensor.file} names an {unknown('reference', name, results)}")
        self._require_shape(f"the reference {name}", results[str(name)].shape)
        return results[str(name)]

    def _require_shape(self, what: str, shape: tuple[int, ...]) -> None:
        (rows, columns), (own_rows, own_columns) = matrix_shape(shape), self.actual.shape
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
        shape, case = self._reference().shape, self.references.case
        if any(other.first_row for other in case.family.outputs(case) if other.reference == name):
            return
        ours, theirs = (
            {1, *accumulate(s[:-1] or s, operator.mul)} for s in (self.output.tensor.shape, shape)
        )
        if max(ours) != max(theirs) or not (ours <= theirs or theirs <= ours):
            raise self._wrong_shape(f"the reference {name}", shape)

    def _compared(self, records: Rows, has_format: str | None) -> Comparison:
        match rule := rule_of(self.output):
            case TopK():
                largest = Largest(self.actual, records, self.rows, sorted=rule.sorted, has_format=has_format)
                return self._dressed(largest, tolerant=False)
            case Chosen():
                records, has_format = (
                    self._chosen(rule, records, has_format),
                    None if rule.then else has_format,
                )
            case Quantised(scale=str(file)):
                records, has_format = self._over_scales(file, rule.block, records), None
            case Exact():
                records, has_format = self._changed(records, lambda x, _: Estimate(x.value)), None
        return self._dressed(Comparison(self.actual, records, self.rows, self._storage(rule, has_format)))

    def _storage(self, rule: Rule, has_format: str | None) -> Storage:
        dtype, rounding = self.actual.dtype.name, self.declared.rounding
        place = rule.place if isinstance(rule, Rounded) else "output"
        if place is not None and place not in rounding:
            raise Refusal(
                f"the rule of {self.output.tensor.file} names an {unknown('place', place, rounding)}"
            )
        declared = rounding[place] if place else dtype if dtype in FORMATS else "float32"
        if (first := MX.get(declared, declared)) != declared and dtype not in QUANTISED:
            raise Refusal(f"{declared} cannot be the format of {self.output.tensor.file}, which is {dtype}")
        quantised = (rule.format if isinstance(rule, Quantised) else None) or (
            dtype if dtype in QUANTISED else None
        )
        if isinstance(rule, Quantised) and not (quantised and format_of(quantised).quantised):
            raise Refusal(
                f"{self.output.tensor.file} is {quantised or dtype}, so Quantised needs a quantised `format`"
            )
        if quantised:
            grid, limits = format_of(quantised), rule.limits if isinstance(rule, Quantised) else None
            if isinstance(rule, Quantised) and rule.scale:  # a scale is there so that nothing overflows
                limits = limits or (grid.lowest, grid.largest)
            wide = [first] * (not format_of(first).quantised and not grid.floors)
            return Storage(
                (*wide, MX.get(quantised, quantised)), has_format, self.declared.arithmetic, limits, True
            )
        if format_of(first).quantised and not self._is_beside_quantised():
            return Storage((first,), has_format, self.declared.arithmetic)
        formats = [name for name in (first, dtype) if name in FORMATS] or ["float32"]
        return Storage(tuple(formats), has_format, self.declared.arithmetic)

    def _is_beside_quantised(self) -> bool:
        """Then a quantised `output` is that file's format, and not that of its scales."""
        case = self.references.case
        return any(
            isinstance(other.rule, Quantised)
            or (other.reference and numpy_dtype(other.tensor.dtype).name in QUANTISED)
            for other in case.family.outputs(case)
        )

    def _changed(self, records: Rows, change: Callable[[Estimate, slice], Estimate]) -> Rows:
        return self._computed(records, lambda rows: change(estimate_of(records[rows]), rows))

    def _computed(self, records: Rows, make: Callable[[slice], Estimate]) -> Rows:
        def read(rows: slice) -> Array:
            with np.errstate(all="ignore"), assuming(self.declared.arithmetic):
                estimate = make(rows)
                if not isinstance(estimate, Estimate) or estimate.value.shape != self.actual[rows].shape:
                    raise Refusal(
                        f"the rule of {self.output.tensor.file} gave no Estimate of its rows' shape"
                    )
                return records_of(estimate, Repeats())

        return ComputedRows((records.shape[0], self.actual.shape[1]), RECORD, read)

    def _beside(self, file: str) -> Rows:
        """Another output, with a row for each of this one's."""
        other, rows = self.written[file], self.actual.shape[0]
        if math.prod(other.shape) % rows and math.prod(other.shape) > 1:
            raise Refusal(
                f"{file} is {list(other.shape)}, which does not suit {self.output.tensor.file}'s {rows} rows"
            )
        if math.prod(other.shape) == 1:
            return np.broadcast_to(other.matrix()[:], (rows, 1))
        return replace(other, shape=(rows, math.prod(other.shape) // rows))

    def _chosen(self, rule: Chosen, records: Rows, has_format: str | None) -> Rows:
        indices = self._beside(rule.indices)

        def make(rows: slice) -> Estimate:
            places = indices[rows].astype(np.float64)
            valid = (places >= 0) & (places < records.shape[1])
            picked = np.take_along_axis(records[rows], np.where(valid, places, 0).astype(np.int64), axis=1)
            estimate = estimate_of(picked, has_format)
            return rule.then(estimate, self.declared.rounding) if rule.then else estimate

        return self._computed(records, make)

    def _over_scales(self, file: str, block: int | None, records: Rows) -> Rows:
        scales, columns = self._beside(file), self.actual.shape[1]
        width = block or max(1, columns // scales.shape[1])
        if -(-columns // width) != scales.shape[1]:
            raise Refusal(
                f"{file} has {scales.shape[1]} scales a row, which are not blocks of {columns} columns"
            )
        # A kernel may multiply by a reciprocal that it took before it rounded the scale.
        stored = format_of(scales.dtype.name if scales.dtype.name != "float64" else "float32")
        slack = 0.0 if stored.floors else stored.unit + 4 * FORMATS["float32"].unit

        def divide(x: Estimate, rows: slice) -> Estimate:
            scale = np.repeat(scales[rows].astype(np.float64), width, axis=1)[:, :columns]
            # Zeros stay zero under any scale. A scale of 0 or NaN for anything else fails by its own rule.
            usable = np.isfinite(scale) & (scale != 0)
            quotient = (
                x * np.where(usable, 1 / scale, 0) if stored.floors else x / np.where(usable, scale, np.inf)
            )
            reach = slack * quotient.value
            return replace(quotient, shift=quotient.shift + Shift.up_to(reach, -reach))

        return self._changed(records, divide)
