"""Whether two runs of a kernel wrote the same."""

from collections.abc import Iterator
from pathlib import Path

from kernelgold.checking.comparison import Comparison
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.outputs import as_written
from kernelgold.checking.references import References
from kernelgold.checking.subject import Subject
from kernelgold.numerics.tensors import Folder, Tensor


def differences(references: References, criteria: Criteria, first: Path, other: Path) -> Iterator[str]:
    """A sentence for each output file whose judged elements are not the same bit for bit."""
    case = references.case
    for output in {output.tensor.file: output for output in case.family.outputs(case)}.values():
        declared, file = criteria.of(case, output), output.tensor.file
        one, another = (as_written(output, folder, declared) for folder in (first, other))
        if not (isinstance(one, Tensor) and one == another):
            if isinstance(one, Tensor) or isinstance(another, Tensor):
                yield f"{file} is not written alike"
            continue
        subject = Subject(references, output, Folder(first, [one]), declared)
        comparison = Comparison(
            one.at(other / file).matrix(), subject.actual, subject.rows, unjudged=subject.unjudged
        )
        if count := sum(comparison.map(lambda errors: int(errors.wrong.sum()))):
            yield f"{file} differs in {count:,} of {one.size:,} elements"
