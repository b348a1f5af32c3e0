"""Judge all the outputs of one call."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from kernelgold.checking.criteria import Criteria, Declared, Tolerance
from kernelgold.checking.deciding import cann
from kernelgold.checking.deciding.choices import Choice, Largest, Ruled
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.resolution import (
    Accepts,
    resolution_of,
    why_inconclusive,
    why_inconclusive_when_asked,
)
from kernelgold.checking.deciding.statistics import NOT_FINITE, Measurement, measure
from kernelgold.checking.deciding.subject import Subject, files_needed
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.verdict import State
from kernelgold.numerics.formats import MX, SINGLE, format_of
from kernelgold.numerics.remarks import Screening
from kernelgold.numerics.tensors import Folder, Rows, Tensor
from kernelgold.operator.output import Output
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.text import percent

_SCREENED = 1 << 20  # elements
_COARSEST = 0.1  # the resolution that a plain reference must leave


@dataclass(frozen=True)
class Judged:
    """One output file. Without the right size it has no subject, comparison or measurement."""

    output: Output
    state: State
    problem: str = ""
    subject: Subject | None = None
    comparison: Comparison | None = None
    measurement: Measurement | None = None
    vendor: bool | None = None
    resolution: float | None = None

    @property
    def is_wrong(self) -> bool:
        return self.state not in ("right", "inconclusive")


def as_written(output: Output, folder: Folder, declared: Declared) -> Tensor | Judged:
    """The output with the dtype that its file's size shows, or why it has none."""
    tensor = output.tensor
    if (size := folder.size_of(tensor.file)) is None:
        return Judged(output, "missing", "missing: it was never written", vendor=False)
    names = (MX.get(name, name) for name in reversed(output.stored_as(declared.rounding)))
    kinds = [replace(tensor, dtype=f"{name}_x2" if f"{name}_x2" == tensor.dtype else name) for name in names]
    sizes = {kind.nbytes: kind for kind in kinds}
    if size in sizes:
        return sizes[size]
    due = " or ".join(f"{due:,} ({sizes[due].dtype})" for due in sorted(sizes))
    problem = f"{size:,} bytes where {list(tensor.shape)} takes {due}"
    return Judged(output, "short" if size < max(sizes) else "wrong", problem, vendor=False)


def _problem(measurement: Measurement, elements: int) -> str:
    if measurement.wrong:
        verb = "is" if measurement.wrong == 1 else "are"
        return f"{measurement.wrong:,} of {elements:,} elements {verb} wrong"
    failed = max((test for test in measurement.tests if test["limit"]), key=lambda t: t["value"] / t["limit"])
    name = f"{failed['name']} {failed['where']}".strip()
    return f"no single element is wrong, but the {name} is beyond its limit"


def _vendors_rule(subject: Subject, comparison: Comparison) -> Accepts | None:
    if own := subject.golden.hooks.get("suite_rule"):
        return None if callable(subject.output.rule) else partial(own, subject.output)
    if not (own := subject.golden.hooks.get("vendor_rule")):
        return partial(cann.accepts, comparison) if cann.covers(comparison) else None
    return partial(own, subject.output) if subject.output.golden else None


def _judge(subject: Subject) -> Judged:
    comparison, output = subject.comparison(), subject.output
    measurement, rule, vendor = measure(comparison), _vendors_rule(subject, comparison), None
    if rule:
        whole = comparison.rows == subject.actual.shape[0] and comparison.unjudged is None
        identical = type(comparison) is Comparison and comparison.is_copy and measurement.worst is None
        vendor = bool((identical and whole) or rule(subject.actual))
    elif "suite_rule" in subject.golden.hooks:  # the output's rule is the suite's
        vendor = measurement.passed
    judged = Judged(output, "right", "", subject, comparison, measurement, vendor)
    problem = "" if measurement.passed else _problem(measurement, output.tensor.size)
    if problem and comparison.is_sample and comparison.examined is not None:
        elements = len(comparison.examined) * comparison.shape[1]
        problem = f"in a sample of rows, {_problem(measurement, elements)}"
    if rule and subject.declared.judge == "vendor" and not measurement.failed(NOT_FINITE):
        if vendor or (
            comparison.rows < subject.actual.shape[0] and rule(subject.actual.window(0, comparison.rows))
        ):
            return _by_asking(
                judged, comparison, rule, "the vendor's rule is too wide for it: drop `judge: vendor`"
            )
        problem = "the vendor's rule rejects it" + (f"; by ours, {problem}" if problem else "")
    if problem and subject.is_the_tasks_own:
        return judged
    if problem:
        subject.refuse_doubtful_shape()
        return replace(judged, state="wrong", problem=problem)
    if isinstance(comparison, Ruled) and "float" in subject.actual.dtype.name:

        def accepts(rows: Rows) -> bool:
            values = subject.written[output.tensor.file][:].reshape(subject.actual.shape)
            values[: comparison.rows] = rows[:]
            return measure(subject.ruled(values.reshape(output.tensor.shape))).passed

        return _by_asking(judged, comparison, accepts, "the operator's own rule is too wide for it")
    if isinstance(comparison, Largest) and comparison.any_choice_passes():
        return _inconclusive(judged, "any other choice", _remedy(subject))
    if (remarks := subject.remarks).doubt:
        return _inconclusive(judged, "some wrong outputs", remarks.doubt)
    if halved := why_inconclusive(comparison, measurement):
        return _inconclusive(judged, halved, _remedy(subject))
    is_rounded = remarks.is_plain and not (comparison.grid.quantised or comparison.tolerance)
    if is_rounded and (measurement.resolution or 0) > _COARSEST:
        return _inconclusive(judged, f"an error of scale of {percent(_COARSEST)}", _remedy(subject))
    return (
        judged if _is_exact(comparison, measurement) else replace(judged, resolution=measurement.resolution)
    )


def _is_exact(comparison: Comparison, measurement: Measurement) -> bool:
    """Copies, and integers such as counts, have no scale to be wrong in."""
    has_no_error = measurement.passed and not (measurement.score or comparison.tolerance)
    return has_no_error and (comparison.is_copy or comparison.actual.dtype.kind in "iu")


def _resolving(file: Judged, wanted: float | None) -> Judged:
    comparison, measurement = file.comparison, file.measurement
    if not (wanted and file.state == "right" and comparison and measurement):
        return file
    if (
        isinstance(comparison, Choice)
        or _is_exact(comparison, measurement)
        or (file.resolution or math.inf) <= wanted
    ):
        return file
    least = (
        f"the least that would fail is {percent(file.resolution)}" if file.resolution else "none would fail"
    )
    remedy = "test it with more elements, other inputs or a reference that rounds less"
    return _inconclusive(file, f"the error of {percent(wanted)} that `resolves` names", f"{least}: {remedy}")


def _by_asking(judged: Judged, comparison: Comparison, accepts: Accepts, remedy: str) -> Judged:
    """For a file that a rule other than ours accepts."""
    if what_else := why_inconclusive_when_asked(
        comparison, accepts, knows_expected=not isinstance(comparison, Ruled)
    ):
        return _inconclusive(judged, what_else, remedy)
    is_exact = comparison.is_copy and comparison.grid.is_integer
    return judged if is_exact else replace(judged, resolution=resolution_of(comparison, accepts))


def _inconclusive(judged: Judged, what_else: str, remedy: str) -> Judged:
    return replace(judged, state="inconclusive", problem=f"{what_else} would also pass; {remedy}")


def _remedy(subject: Subject) -> str:
    usual, declared = subject.golden.rounding, subject.declared
    if isinstance(declared.judge, Tolerance):
        return f"{declared.judge} is too wide for it: give this file a `judge` of its own under `outputs`"
    coarse = [
        f"{place}: {name}"
        for place, name in declared.rounding.items()
        if name != usual[place] and format_of(name).unit > format_of(usual[place]).unit
    ]
    or_other_inputs = "".join(f" or other `{name}`" for name in subject.golden.probes)
    if coarse:
        return (
            f"`rounding: {{{', '.join(coarse)}}}` allows errors as large as these results: "
            f"declare only what the kernel does, or test it with shorter sums{or_other_inputs}"
        )
    return (
        "these results are as small as a right kernel's errors: "
        f"test it with more elements or another seed{or_other_inputs}"
    )


def _judge_layout(
    golden: Golden, layout: Sequence[Output], folder: Folder, criteria: Criteria
) -> list[Judged]:
    declared = [criteria.of(golden.rounding, output) for output in layout]
    found = [as_written(output, folder, own) for output, own in zip(layout, declared, strict=True)]
    written = folder.holding(tensor for tensor in found if isinstance(tensor, Tensor))
    files, present, judged = [output.tensor.file for output in layout], set(written), []
    for output, own, tensor in zip(layout, declared, found, strict=True):
        needed = files if (named := files_needed(output)) is None else named
        for file in (file for file in needed if file not in files):
            raise Refusal(f"the rule of {output.tensor.file} names an {unknown('output', file, files)}")
        if isinstance(tensor, Judged):
            judged.append(tensor)
        elif not tensor.size:
            judged.append(Judged(output, "right"))
        elif lacking := [file for file in needed if file not in present]:
            judged.append(Judged(output, "wrong", f"it cannot be judged without {lacking[0]}", vendor=False))
        else:
            judged.append(_resolving(_judge(Subject(golden, output, written, own)), criteria.resolves))
    subjects = [file.subject for file in judged if file.subject and file.subject.shows_choices]
    if golden.followed or not (subjects and any(file.state == "wrong" for file in judged)):
        return judged
    followed = {str(own.output.reference): written[own.output.tensor.file] for own in subjects}
    return _judge_layout(replace(golden, followed=followed, keep=None), layout, folder, criteria)


def _may_be_screened(golden: Golden, layout: Sequence[Output], folder: Folder, criteria: Criteria) -> bool:
    def is_plain(output: Output) -> bool:
        tensor, declared = output.tensor, criteria.of(golden.rounding, output)
        return (
            tensor.dtype in ("float16", "bfloat16")
            and declared.rounding["output"] in (tensor.dtype, SINGLE)
            and declared.judge == "kernelgold"
            and output == Output(tensor, reference=output.reference or "?", note=output.note)
            and folder.size_of(tensor.file) == tensor.nbytes
        )

    is_large = sum(output.tensor.size for output in layout) >= _SCREENED
    are_distinct = len({output.reference for output in layout}) == len(golden.outputs)
    return (
        golden.is_plain and not golden.screening and is_large and are_distinct and all(map(is_plain, layout))
    )


def _is_surely_wrong(file: Judged) -> bool:
    """A sample says where the fault lies only if it is in every row."""
    comparison, measurement = file.comparison, file.measurement
    if not (comparison and measurement and comparison.examined is not None):
        return False
    return measurement.wrong_rows >= (len(comparison.examined) if comparison.is_sample else 1)


def _judge_screened(
    golden: Golden, layout: Sequence[Output], folder: Folder, criteria: Criteria
) -> list[Judged]:
    """By some rows, if they leave no doubt: all is right, or an element is wrong. Else by all rows."""
    if _may_be_screened(golden, layout, folder, criteria):
        written = folder.holding(output.tensor for output in layout)
        screening = Screening({str(own.reference): written[own.tensor.file] for own in layout})
        screened, declared = (
            replace(golden, screening=screening, keep=None),
            criteria.of(golden.rounding, layout[0]),
        )
        if screened.references(declared.rounding, declared.arithmetic):
            judged = _judge_layout(screened, layout, folder, criteria)
            is_settled = not (screening.choice and screening.choice.is_sample)
            if any(map(_is_surely_wrong, judged)) or (
                is_settled and all(own.state == "right" for own in judged)
            ):
                return judged
    return _judge_layout(golden, layout, folder, criteria)


def _layouts_written(outputs: Iterable[Output], folder: Folder) -> Iterator[list[list[Output]]]:
    """For each set of files of which the program wrote any, the layouts that consist of that set."""
    by_files: dict[frozenset[str], list[list[Output]]] = {}
    for _, members in groupby(outputs, lambda output: output.layout):
        layout = list(members)
        by_files.setdefault(frozenset(output.tensor.file for output in layout), []).append(layout)
    written = [
        layouts for files, layouts in by_files.items() if any(folder.size_of(f) is not None for f in files)
    ]
    return iter(written or list(by_files.values())[:1])


def _is_all_unjudged(file: Judged) -> bool:
    comparison = file.comparison
    if comparison is None or comparison.unjudged is None:
        return False
    return all(comparison.unjudged[rows].all() for rows in comparison.blocks())


def judge_outputs(golden: Golden, folder: Folder, criteria: Criteria) -> list[Judged]:
    """Every file of every layout that the program began. Of layouts with the same files, one must pass."""
    judged, tensors = [], [output.tensor for output in golden.outputs]
    if not (tensors and all(own.size for own in tensors)) and (require := golden.hooks.get("require_empty")):
        require(tensors)
    for layouts in _layouts_written(golden.outputs, folder):
        tried = []
        for layout in layouts:
            tried.append(_judge_screened(golden, layout, folder, criteria))
            if all(file.state == "right" for file in tried[-1]):
                break
        judged += min(tried, key=lambda files: sum(file.state != "right" for file in files))
    if not judged:
        raise Refusal(f"{golden} has no outputs, so there is nothing to check")
    if all(map(_is_all_unjudged, judged)):
        return [
            _inconclusive(file, "anything", "the operator marks every element as unjudged") for file in judged
        ]
    return judged
