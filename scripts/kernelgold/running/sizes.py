"""Cases of other sizes that a kernel also takes."""

from collections.abc import Mapping
from contextlib import suppress

from kernelgold.config.kernel import Kernel, placeholders
from kernelgold.operator.family import Case, generated
from kernelgold.operator.field import Field, Value
from kernelgold.system.errors import Refusal

_ALL_BELOW = 8


def _taken(case: Case, kernel: Kernel, changes: Mapping[str, Value]) -> Case | None:
    with suppress(Refusal):
        if not kernel.why_unsupported(changed := case.replace(**changes)):
            return changed
    return None


def _smaller_cases(case: Case, field: Field, kernel: Kernel) -> list[Case]:
    """The kernel's cases with a smaller, round value of this field, smallest first."""
    value, least = case.values[field.name], max(int(field.minimum), 1)
    assert isinstance(value, int)
    sizes = [size for size in case.values.values() if type(size) is int and size > 0]
    # Multiples of the other sizes meet the rules of divisibility, and a remainder may be the fault's cause.
    special = kernel.only.sizes_for(field.name, kernel.values_for(case)) - {0}
    bases = {1, field.multiple_of, *sizes, *special}
    values = {base << shift for base in bases for shift in range(value.bit_length())}
    values |= {value >> shift for shift in range(value.bit_length())}
    values |= {step << shift for step in (2, 3) for shift in range(value.bit_length())}
    values |= {(1 << shift) + 1 for shift in range(value.bit_length()) if value % 2}
    values |= set(range(least, _ALL_BELOW))
    values |= {-(-size // step) * step for step in special for size in values}
    cases = (_taken(case, kernel, {field.name: size}) for size in sorted(values) if least <= size < value)
    return list(filter(None, cases))


def _with_another(case: Case, field: Field, kernel: Kernel) -> Case:
    """About half, so that a block size differs too; else any smaller one; else a larger one."""
    value = int(case.values[field.name])
    if not field.choices and (smaller := _smaller_cases(case, field, kernel)):
        return ([own for own in smaller if int(own.values[field.name]) <= value // 2] or smaller)[-1]
    special = kernel.only.sizes_for(field.name, kernel.values_for(case))
    sizes = sorted({*map(int, field.choices)} or {2 * value, value + field.multiple_of, *special})
    cases = (
        _taken(case, kernel, {field.name: size}) for size in sizes if size != value and size <= 4 * value + 8
    )
    return next(filter(None, cases), case)


def other_shape(case: Case, kernel: Kernel) -> Case | None:
    """For a function's first call. It differs in every size but those that its process is started with."""
    if not (kernel.function and kernel.other_shape and "second_call" in kernel.guards):
        return None
    fixed = {
        name for text in (*kernel.args, *kernel.wrapper, *kernel.env.values()) for name in placeholders(text)
    }
    sizes = [
        field
        for field in case.family.fields
        if field.default is None and type(case.values[field.name]) is int
        if field.name not in (*fixed, case.family.ranks)
    ]
    # Sizes that must be equal, or multiples of each other, can only change together.
    halves = {field.name: int(case.values[field.name]) // 2 or 2 for field in sizes}
    other = _taken(generated(case), kernel, halves) or generated(case)
    for field in (*sizes, *sizes):  # a change of one may free another
        if other.values[field.name] == case.values[field.name]:
            other = _with_another(other, field, kernel)
    return other if other != generated(case) else None
