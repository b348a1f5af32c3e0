"""Judge a folder of output files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

from kernelgold.checking.comparison import Comparison
from kernelgold.checking.criteria import Criteria, Tolerance
from kernelgold.checking.references import References
from kernelgold.checking.statistics import NOT_FINITE, Measurement, measure
from kernelgold.numerics.formats import FORMATS, numpy_dtype
from kernelgold.numerics.tensors import TensorFile, matrix_shape
from kernelgold.operator.family import Output, Rounding
from kernelgold.system.errors import Refusal, unknown


@dataclass(frozen=True)
class Judged:
    """One output file. Without the right size it has no comparison and no measurement."""

    output: Output
    state: Literal["right", "wrong", "short", "missing"]
    problem: str = ""
    comparison: Comparison | None = None
    measurement: Measurement | None = None
    vendor: bool | None = None


def compare(references: References, output: Output, actual: TensorFile, rounding: Rounding) -> Comparison:
    if output.reference is None:
        if output.golden not in references.golden:
            raise Refusal(f"{output.tensor.file} needs a `reference`, or a `golden` file to equal")
        return Comparison(actual, output.rows_of(references.golden[str(output.golden)]), actual.shape[0])
    results = references.get(rounding)
    if output.reference not in results:
        raise Refusal(f"{output.tensor.file} names an {unknown('reference', output.reference, results)}")
    whole = results[output.reference]
    rows, columns = whole.records.shape
    if columns != actual.shape[1] or rows < output.first_row + actual.shape[0]:
        raise Refusal(f"the reference {output.reference} is [{rows}, {columns}], not {list(actual.shape)}")
    stored_as = (rounding["output"], *([actual.dtype.name] if actual.dtype.name in FORMATS else []))
    return Comparison(actual, output.rows_of(whole.records), actual.shape[0], stored_as, whole.format)


def _problem(measurement: Measurement, elements: int) -> str:
    if measurement.wrong:
        verb = "is" if measurement.wrong == 1 else "are"
        return f"{measurement.wrong:,} of {elements:,} elements {verb} wrong"
    failed = max((test for test in measurement.tests if test["limit"]), key=lambda t: t["value"] / t["limit"])
    name = f"{failed['name']} {failed['where']}".strip()
    return f"no single element is wrong, but the {name} is beyond its limit"


def _judge(
    references: References, output: Output, folder: Path, criteria: Criteria, rounding: Rounding
) -> Judged:
    case, tensor, path = references.case, output.tensor, folder / output.tensor.file
    if not path.is_file():
        return Judged(output, "missing", "missing: it was never written", vendor=False)
    sizes = {tensor.size * numpy_dtype(name).itemsize: name for name in reversed(output.stored_as(rounding))}
    if (size := path.stat().st_size) not in sizes:
        due = " or ".join(f"{due:,} ({name})" for due, name in sorted(sizes.items()))
        problem = f"{size:,} bytes where {list(tensor.shape)} takes {due}"
        return Judged(output, "short" if size < max(sizes) else "wrong", problem, vendor=False)

    actual = TensorFile(path, numpy_dtype(sizes[size]), matrix_shape(tensor.shape))
    axes = list(tensor.axes)
    row, column = axes[0] if len(axes) < 3 else "row", axes[-1] if len(axes) > 1 else "column"
    comparison = replace(compare(references, output, actual, rounding), axes=(row, column))
    if isinstance(criteria.judge, Tolerance):
        comparison = replace(comparison, tolerance=criteria.judge)
    if criteria.ignore_padding and output.used_rows:
        comparison = replace(comparison, rows=output.used_rows(references.golden))
    measurement = measure(comparison)
    vendor = None
    if case.family.vendor_rule and output.golden:
        identical = comparison.is_copy and measurement.worst is None and comparison.rows == actual.shape[0]
        vendor = identical or case.family.vendor_rule(case, references.golden, output, actual)
    problem = "" if measurement.passed else _problem(measurement, tensor.size)
    if criteria.judge == "vendor" and vendor is not None and not measurement.failed(NOT_FINITE):
        accepted = vendor or _vendor_accepts_used_rows(references, output, comparison)
        problem = "" if accepted else "the vendor's rule rejects it" + f"; by ours, {problem}" * bool(problem)
    return Judged(output, "wrong" if problem else "right", problem, comparison, measurement, vendor)


def _vendor_accepts_used_rows(references: References, output: Output, comparison: Comparison) -> bool:
    rule, actual = references.case.family.vendor_rule, comparison.actual
    if rule is None or not isinstance(actual, TensorFile) or comparison.rows == actual.shape[0]:
        return False
    return rule(references.case, references.golden, output, actual.window(0, comparison.rows))


def _layouts_written(outputs: Iterable[Output], folder: Path) -> Iterator[list[list[Output]]]:
    """For each set of files of which the program wrote any, the layouts that consist of that set."""
    by_files: dict[frozenset[str], list[list[Output]]] = {}
    for _, members in groupby(outputs, lambda output: output.layout):
        layout = list(members)
        by_files.setdefault(frozenset(output.tensor.file for output in layout), []).append(layout)
    written = [layouts for files, layouts in by_files.items() if any((folder / f).is_file() for f in files)]
    return iter(written or list(by_files.values())[:1])


def judge_outputs(
    references: References, folder: Path, criteria: Criteria, rounding: Rounding
) -> list[Judged]:
    """Every file of every layout that the program began. Of layouts with the same files, one must pass.

    `rounding` has the format at every place, declared or not.
    """
    case, judged = references.case, []
    for layouts in _layouts_written(case.family.outputs(case), folder):
        tried = []
        for layout in layouts:
            tried.append([_judge(references, output, folder, criteria, rounding) for output in layout])
            if all(file.state == "right" for file in tried[-1]):
                break
        judged += min(tried, key=lambda files: sum(file.state != "right" for file in files))
    if not judged:
        raise Refusal(f"{case} has no outputs, so there is nothing to check")
    return judged
