"""Turn judged outputs into the findings of a verdict, with the explanation of each failure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelgold.checking.criteria import Criteria, names_output
from kernelgold.checking.deciding.axes import span
from kernelgold.checking.deciding.choices import Choice, Ruled
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.outputs import Judged, judge_outputs
from kernelgold.checking.deciding.statistics import Worst
from kernelgold.checking.diagnosing.error_map import map_errors
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.guards import Guarded, unwritten
from kernelgold.checking.verdict import Element, Findings, OutputVerdict
from kernelgold.numerics.formats import DOUBLE, PACKED
from kernelgold.numerics.remarks import Remarks
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.output import Output

_MOST_EXPLAINED = 16  # failing files that get patterns and a heat map; all get their figures


def findings_of(golden: Golden, judged: Sequence[Judged], folder: Folder, criteria: Criteria) -> Findings:
    rounding = {**golden.rounding, **criteria.rounding}
    failing, notes = [file for file in judged if file.is_wrong], list(_notes(judged, criteria))
    if failing and all(_only_in_padding(golden, file) for file in failing):
        notes.append("only rows after the last one received differ: `ignore_padding: true` would accept it")
    if failing and criteria.dumps and (read_dumps := golden.hooks.get("read_dumps")):
        notes.append(f"dumps: {read_dumps(folder.path, rounding)}")
    vendor = [file.vendor for file in judged if file.vendor is not None]
    computed = any(file.output.reference for file in judged)
    return Findings(
        outputs=[_figures(golden, file, criteria) for file in judged],
        judge=str(criteria.judge),
        rounding=rounding if computed else {},
        arithmetic=criteria.arithmetic.departures() if computed else {},
        vendor=("PASS" if all(vendor) else "FAIL") if vendor else None,
        notes=notes,
        measured=list(_remarks(judged).measured),
    )


def _remarks(judged: Sequence[Judged]) -> Remarks:
    return next(
        (file.subject.remarks for file in judged if file.subject and file.subject.remarks.is_plain), Remarks()
    )


def _notes(judged: Sequence[Judged], criteria: Criteria) -> Iterator[str]:
    yield from dict.fromkeys(file.output.note for file in judged if file.output.note)
    if (remarks := _remarks(judged)).measured:
        yield f"measured, and not derived from a rule: the error of {', '.join(remarks.measured)}"
    examined = next((file.subject.golden.examined for file in judged if file.subject and file.is_wrong), None)
    if examined and examined.repeating:
        yield f"{examined.repeating:,} more rows only repeat errors of other rows, and are not counted"
    if remarks.followed:
        yield f"the reference follows the kernel's choices at near-ties, in {remarks.followed:,} places"
    if remarks.unfollowed:
        yield f"near-ties of {', '.join(remarks.unfollowed)} count as noise: they are too many to follow"
    if any(
        file.subject and file.subject.declared.judge == "vendor" and file.vendor is None for file in judged
    ):
        yield "files for which the vendor has no rule were judged by kernelgold's"
    for pattern in criteria.outputs:
        if not any(names_output(pattern, file.output) for file in judged):
            yield f"`outputs` has an entry for {pattern}, which is no output of this run"


def _element(golden: Golden, output: Output, comparison: Comparison, worst: Worst) -> Element:
    shape = output.tensor.shape
    flat = worst.row * shape[-1] + worst.column if len(shape) > 1 else worst.row + worst.column
    index = tuple(int(i) for i in np.unravel_index(flat, shape))
    places = [span(axis, i, i) for axis, i in zip(output.tensor.axes, index, strict=True)]
    where = ", ".join(places if output.rank is None else [f"rank {output.rank}", *places])
    if (locate := golden.hooks.get("locate")) and (place := locate(output, index)):
        where += f" ({place})"
    digits = 17 if output.tensor.dtype == DOUBLE else 9
    actual, expected = (f"{value:.{digits}g}" for value in (worst.actual, worst.expected))
    if abs(worst.expected) >= 1e9 and (whole := comparison.whole_numbers(worst.row, worst.column)):
        actual, expected = map(str, whole)
    return Element(
        index=list(index), where=where, actual=actual, expected=expected, allowed=f"{worst.allowed:.3g}"
    )


def _figures(golden: Golden, file: Judged, criteria: Criteria) -> OutputVerdict:
    measured, worst = file.measurement, None
    if measured and measured.worst and file.comparison:
        worst = _element(golden, file.output, file.comparison, measured.worst)
    if worst and isinstance(file.comparison, Ruled):
        worst["expected"] = "what the operator's rule accepts"
    verdict = OutputVerdict(
        file=file.output.tensor.file,
        rank=file.output.rank,
        state=file.state,
        problem=file.problem,
        elements=file.output.tensor.size,
        wrong=measured.wrong if measured else 0,
        score=measured.score if measured else None,
        resolution=file.resolution,
        tests=measured.tests if measured else [],
        worst=worst,
        patterns=[],
        heat_map=None,
    )
    if isinstance(file.comparison, Choice):
        verdict["by_rule"] = True
    if (declared := criteria.of(golden.rounding, file.output)).judge != criteria.judge:
        verdict["judge"] = str(declared.judge)
    if declared.rounding != {**golden.rounding, **criteria.rounding}:
        verdict["rounding"] = dict(declared.rounding)
    return verdict


def explain(
    judged: Sequence[Judged],
    findings: Findings,
    criteria: Criteria,
    pictures: Path | None,
    guarded: Guarded | None,
) -> None:
    """Add the patterns of the files that fail. Their heat maps go into `pictures`."""
    failing = [pair for pair in zip(judged, findings["outputs"], strict=True) if pair[0].is_wrong]
    for index, (file, verdict) in enumerate(failing[:_MOST_EXPLAINED]):
        is_explained = bool(guarded and (guarded.trips or guarded.explanations))
        _explain(file, verdict, criteria, pictures, seeks_declaration=index == 0 and not is_explained)


def seek_poison(judged: Sequence[Judged], guarded: Guarded) -> None:
    """It explains a wrong file. In one that passed, it stands where a NaN is due."""
    wrong = [file for file in judged if file.is_wrong][:_MOST_EXPLAINED]
    for file in wrong or judged:
        tensor, rank = file.output.tensor, file.output.rank
        # A sum with the poison keeps its bits, so it would look unwritten.
        is_read = any(f" {tensor.argument} without" in text for text in guarded.explanations)
        if file.comparison and file.measurement and tensor.argument not in guarded.returned and not is_read:
            dtype = tensor.dtype if tensor.dtype in PACKED else file.comparison.actual.dtype.name
            if text := unwritten(tensor.argument, dtype, file.comparison, file.measurement.wrong):
                found = guarded.explanations if wrong else guarded.trips
                found.append(text + (f" (rank {rank})" if rank is not None else ""))


def _explain(
    file: Judged, verdict: OutputVerdict, criteria: Criteria, pictures: Path | None, seeks_declaration: bool
) -> None:
    subject, comparison = file.subject, file.comparison
    if not (subject and comparison and file.measurement) or file.measurement.passed:
        return
    from kernelgold.checking.diagnosing.diagnosis import diagnose
    from kernelgold.checking.diagnosing.evidence import Evidence

    def resolves(other: Criteria) -> float | None:
        judged = judge_outputs(subject.golden, subject.written, other)
        is_right = all(one.state == "right" for one in judged)
        return max(one.resolution or 0 for one in judged) if is_right else None

    evidence = Evidence(subject, comparison, file.measurement, map_errors(comparison))
    verdict["patterns"] = diagnose(evidence, criteria, resolves if seeks_declaration else None)
    if pictures:
        from kernelgold.checking.diagnosing.heatmap import draw_heat_map

        name = f"{verdict['file'].replace('/', '_')}.png"
        pictures.mkdir(parents=True, exist_ok=True)
        draw_heat_map(pictures / name, evidence.error_map, verdict["file"], comparison.axes)
        verdict["heat_map"] = f"{pictures.name}/{name}"


def _only_in_padding(golden: Golden, file: Judged) -> bool:
    if not (file.comparison and file.output.used_rows):
        return False
    used = replace(file.comparison, rows=file.output.used_rows(golden.tensors))
    return not any(used.map(lambda errors: errors.wrong.any()))
