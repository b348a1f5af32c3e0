"""Whether two runs of a kernel wrote the same."""

from collections.abc import Iterator

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.outputs import as_written
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.expecting.golden import Golden
from kernelgold.numerics.tensors import Folder, Tensor


def differences(golden: Golden, criteria: Criteria, first: Folder, other: Folder) -> Iterator[str]:
    """A sentence for each output file whose judged elements are not the same bit for bit."""
    for output in {output.tensor.file: output for output in golden.outputs}.values():
        declared, file = criteria.of(golden.rounding, output), output.tensor.file
        one, another = (as_written(output, folder, declared) for folder in (first, other))
        if not (isinstance(one, Tensor) and one == another):
            if isinstance(one, Tensor) or isinstance(another, Tensor):
                yield f"{file} is not written alike"
            continue
        subject, again = Subject(golden, output, first.holding([one]), declared), other.holding([one])[file]
        comparison = Comparison(again.matrix(), subject.actual, subject.rows, unjudged=subject.unjudged)
        if count := sum(comparison.map(lambda errors: int(errors.wrong.sum()))):
            yield f"{file} differs in {count:,} of {one.size:,} elements"
