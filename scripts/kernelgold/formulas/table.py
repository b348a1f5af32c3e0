"""The rule for each operation, under the names that NumPy and torch have for it. The tracers translate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelgold.formulas.operations import FUNCTIONS, LAST_STEP, NEAR_TIES, Operations, comparison, stepwise
from kernelgold.formulas.steps import Step, derived, moved, unmodelled

# These only pick or rearrange values.
MOVES = set(
    """abs absolute fabs neg negative positive relu clamp clamp_min clamp_max clip hardtanh maximum minimum
    fmax fmin max min amax amin nanmax nanmin aminmax cummax cummin sort topk kthvalue where select
    masked_fill masked_select masked_scatter nan_to_num isnan isinf isfinite isposinf isneginf clone copy
    reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to atleast_1d atleast_2d cat
    concatenate stack hstack vstack dstack column_stack append delete split array_split hsplit vsplit tile
    repeat repeat_interleave roll flip fliplr flipud pad constant_pad_nd tril triu diag diagonal diag_embed
    index index_select gather take take_along_axis embedding scatter index_put _index_put_impl index_copy
    index_fill slice_scatter select_scatter fill sliding_window_view
    max_pool2d_with_indices""".split()  # noqa: SIM905
)
CHOICES = {"argmax", "argmin", "argsort", "argpartition", "searchsorted", "bucketize"}


@dataclass(frozen=True)
class Operation:
    name: str
    compute: Callable[..., Any]  # the library's own function, on the values of `steps`
    steps: Sequence[Step]
    operands: Callable[[], Sequence[Step]]  # as written, plain numbers included
    variant: str = ""  # such as " with decimals"


Rule = Callable[[Operations, Operation], Step]


def _arithmetic(compute: np.ufunc) -> Rule:
    return lambda own, operation: own.arithmetic(compute, *operation.operands())


def _comparison(compute: np.ufunc) -> Rule:
    return lambda _, operation: comparison(compute, *operation.operands())


def _stepwise(_: Operations, operation: Operation) -> Step:
    name = operation.name.replace("rint", "round")
    remedy = NEAR_TIES if operation.name in CHOICES else LAST_STEP
    return stepwise(name + operation.variant, operation.compute, operation.steps, remedy)


_TABLE: dict[str, Rule] = {
    "add": _arithmetic(np.add),
    "sub subtract": _arithmetic(np.subtract),
    "mul multiply": _arithmetic(np.multiply),
    "div divide": lambda own, operation: own.quotient(*operation.operands()),
    "pow power": lambda own, operation: own.power(*operation.operands()),
    "square": lambda own, operation: own.arithmetic(np.multiply, *operation.steps, *operation.steps),
    "matmul": lambda own, operation: own.matmul(*operation.steps),
    "sigmoid expit": lambda own, operation: own.sigmoid(*operation.steps),
    "lt less": _comparison(np.less),
    "le less_equal": _comparison(np.less_equal),
    "gt greater": _comparison(np.greater),
    "ge greater_equal": _comparison(np.greater_equal),
    "eq equal": _comparison(np.equal),
    "ne not_equal": _comparison(np.not_equal),
    "round rint floor ceil trunc frac sign sgn floor_divide remainder fmod": _stepwise,
    " ".join(CHOICES): _stepwise,
    " ".join(FUNCTIONS): lambda own, one: own.function(one.name, one.compute, *one.steps),
    " ".join(MOVES): lambda _, operation: moved(operation.compute, operation.steps),
}
_RULES = {name: rule for names, rule in _TABLE.items() for name in names.split()}


def apply(own: Operations, operation: Operation, library: str) -> Step:
    """One that has no rule must be exact: from integers to integers."""
    if rule := _RULES.get(operation.name):
        return rule(own, operation)
    is_whole = not any(step.is_float for step in operation.steps)
    if is_whole and not (result := derived(operation.compute, operation.steps)).is_float:
        return result
    raise unmodelled(library + operation.name)
