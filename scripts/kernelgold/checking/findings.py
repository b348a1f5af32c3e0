"""Turn judged outputs into the findings of a verdict, with the explanation of each failure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelgold.checking.comparison import Comparison
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.error_map import map_errors
from kernelgold.checking.outputs import Judged, judge_outputs
from kernelgold.checking.patterns import Evidence, find_patterns
from kernelgold.checking.precision import likely_roundings
from kernelgold.checking.references import References
from kernelgold.checking.statistics import NOT_FINITE, RMS, Measurement, Worst
from kernelgold.checking.verdict import Element, Findings, OutputVerdict
from kernelgold.numerics.formats import FORMATS, Array
from kernelgold.operator.family import Output, Rounding
from kernelgold.system.progress import progress

_MOST_EXPLAINED = 16  # failing files that get patterns and a heat map; all get their figures


def check_outputs(
    references: References, folder: Path, criteria: Criteria, pictures: Path | None
) -> Findings:
    """Judge the files in `folder`. Heat maps of those that fail go into `pictures`."""
    case = references.case
    rounding = case.family.rounding_for(case, criteria.rounding)
    with progress(f"check {case}"):
        judged = judge_outputs(references, folder, criteria, rounding)
        verdicts = [_figures(references, file) for file in judged]
        failing = [
            (file, verdict) for file, verdict in zip(judged, verdicts, strict=True) if file.state != "right"
        ]
        for file, verdict in failing[:_MOST_EXPLAINED]:
            if file.comparison and file.measurement and not file.measurement.passed:
                _explain(
                    references, file.output, file.comparison, file.measurement, rounding, verdict, pictures
                )
        if failing and not any(verdict["patterns"] for verdict in verdicts):
            failing[0][1]["patterns"] += _lower_precision(
                references, failing[0][0], folder, criteria, rounding
            )
    notes = list(dict.fromkeys(file.output.note for file in judged if file.output.note))
    if criteria.judge == "vendor" and any(file.vendor is None for file in judged):
        notes.append("files for which the vendor has no rule were judged by kernelgold's")
    if failing and all(_only_in_padding(references, file) for file, _ in failing):
        notes.append("only rows after the last one received differ: `ignore_padding: true` would accept it")
    if failing and criteria.dumps and case.family.read_dumps:
        notes.append(f"dumps: {case.family.read_dumps(case, references.golden, folder, rounding)}")
    vendor = [file.vendor for file in judged if file.vendor is not None and case.family.vendor_rule]
    return Findings(
        outputs=verdicts,
        judge=str(criteria.judge),
        rounding=rounding if any(file.output.reference for file in judged) else {},
        vendor=("PASS" if all(vendor) else "FAIL") if vendor else None,
        notes=notes,
    )


def _element(references: References, output: Output, worst: Worst) -> Element:
    case, shape = references.case, output.tensor.shape
    flat = worst.row * shape[-1] + worst.column if len(shape) > 1 else worst.row
    index = tuple(int(i) for i in np.unravel_index(flat, shape))
    places = [f"{axis} {i}" for axis, i in zip(output.tensor.axes, index, strict=True)]
    where = ", ".join(places if output.rank is None else [f"rank {output.rank}", *places])
    if case.family.locate:
        where += f" ({case.family.locate(case, references.golden, output, index)})"
    actual, expected = (f"{value:.9g}" for value in (worst.actual, worst.expected))
    return Element(
        index=list(index), where=where, actual=actual, expected=expected, allowed=f"{worst.allowed:.3g}"
    )


def _figures(references: References, file: Judged) -> OutputVerdict:
    measured = file.measurement
    return OutputVerdict(
        file=file.output.tensor.file,
        rank=file.output.rank,
        state=file.state,
        problem=file.problem,
        elements=file.output.tensor.size,
        wrong=measured.wrong if measured else 0,
        score=measured.score if measured else None,
        tests=measured.tests if measured else [],
        worst=_element(references, file.output, measured.worst) if measured and measured.worst else None,
        patterns=[],
        heat_map=None,
    )


def _explain(
    references: References,
    output: Output,
    comparison: Comparison,
    measurement: Measurement,
    rounding: Rounding,
    verdict: OutputVerdict,
    pictures: Path | None,
) -> None:
    case = references.case

    def terms(rows: slice) -> Iterable[tuple[str, Array]]:
        return case.family.terms(case, references.golden, output, rows) if case.family.terms else ()

    formats = () if comparison.is_copy else (*rounding.values(), *comparison.stored_as)
    unit = max(FORMATS[name].unit for name in (*formats, "float32"))
    seen = map_errors(comparison)
    verdict["patterns"] = find_patterns(Evidence(comparison, measurement, seen, unit, terms))
    if pictures:
        from kernelgold.checking.heatmap import draw_heat_map

        name = f"{output.tensor.file.replace('/', '_')}.png"
        pictures.mkdir(parents=True, exist_ok=True)
        draw_heat_map(pictures / name, seen, output.tensor.file, *comparison.axes)
        verdict["heat_map"] = f"{pictures.name}/{name}"


def _lower_precision(
    references: References, file: Judged, folder: Path, criteria: Criteria, rounding: Rounding
) -> Iterator[str]:
    if not (file.comparison and file.measurement) or file.comparison.is_copy or file.comparison.tolerance:
        return
    if file.measurement.failed(NOT_FINITE) or (
        file.measurement.wrong == 1 and not file.measurement.failed(RMS)
    ):
        return

    lines = []
    for place, name in likely_roundings(references, file.output, file.comparison, rounding):
        declared = {**criteria.rounding, place: name}
        judged = judge_outputs(references, folder, criteria, {**rounding, place: name})
        if all(other.state == "right" for other in judged):
            lines.append(f"`rounding: {{{', '.join(map(': '.join, declared.items()))}}}`")
    if lines:
        yield f"noise of a lower precision than declared: {' or '.join(lines)} would accept it"


def _only_in_padding(references: References, file: Judged) -> bool:
    if not (file.comparison and file.output.used_rows):
        return False
    used = replace(file.comparison, rows=file.output.used_rows(references.golden))
    return not any(used.map(lambda errors: errors.wrong.any()))
