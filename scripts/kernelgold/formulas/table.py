"""The rule for each operation, under the names that NumPy and torch have for it. The tracers translate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelgold.formulas import discrete, saved
from kernelgold.formulas.measuring import Measured
from kernelgold.formulas.operations import FUNCTIONS, Operations, rounding
from kernelgold.formulas.steps import Quantiser, Step, derived, moved, selected, widened
from kernelgold.numerics.formats import Array

# These only pick or rearrange values. Any other that does is found out by running it, which takes longer.
MOVES = set(
    """abs absolute fabs neg negative positive relu clamp clamp_min clamp_max clip hardtanh maximum minimum
    fmax fmin max min amax amin nanmax nanmin aminmax cummax cummin sort topk kthvalue where select
    masked_fill masked_select masked_scatter nan_to_num clone copy
    reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to atleast_1d atleast_2d cat
    concatenate stack hstack vstack dstack column_stack append delete split array_split hsplit vsplit tile
    repeat repeat_interleave roll flip fliplr flipud pad constant_pad_nd tril triu diag diagonal diag_embed
    index index_select gather take take_along_axis embedding scatter index_put _index_put_impl index_copy
    index_fill slice_scatter select_scatter fill sliding_window_view
    max_pool2d_with_indices""".split()  # noqa: SIM905
)
# These are linear in each operand of floats, with no negative weight. Their integers are places.
_PRODUCTS = """convolution convolution_backward addbmm _trilinear avg_pool2d avg_pool3d _adaptive_avg_pool2d
    _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward"""
# So are these, and a kernel may add their terms atomically, in the result's own dtype.
_SCATTERED = """scatter_add max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward"""
_MOST_ATOMIC = 16  # roundings of such a sum in 16 bits; more would hide faults


@dataclass(frozen=True)
class Operation:
    name: str
    library: str  # as it stands before the name in a report
    compute: Callable[..., Any]  # the library's own function, on the values of `steps`, in `format`
    steps: Sequence[Step]
    operands: Callable[[], Sequence[Step]]  # as written, plain numbers included
    options: Mapping[str, Any] = field(default_factory=dict)  # by torch's names
    is_float: bool = True  # its result
    is_elementwise: bool = False
    narrow: str = ""  # the result's dtype, if that has 16 bits


Rule = Callable[[Operations, Operation], Step]


def _arithmetic(compute: np.ufunc) -> Rule:
    return lambda own, operation: own.arithmetic(compute, *operation.operands())


def _comparison(compute: np.ufunc) -> Rule:
    return lambda own, operation: discrete.comparison(own.ledger, compute, *operation.operands())


def _stepwise(own: Operations, operation: Operation) -> Step:
    is_whole = operation.name in ("round", "rint") and not operation.options.get("decimals")
    quantiser = Quantiser(None) if is_whole else None
    return discrete.stepwise(own.ledger, operation.name, operation.compute, operation.steps, quantiser)


def _division(compute: Callable[..., Any]) -> Rule:
    def rule(own: Operations, operation: Operation) -> Step:
        if not operation.is_float:
            return derived(operation.compute, operation.steps)
        # torch rounds a plain number to the tensor's dtype here.
        a, b = (rounding(x, operation.narrow) if operation.narrow else x for x in operation.operands())
        own_run = operation.compute(
            *(x.value for x in operation.steps), format=operation.narrow or own.working
        )
        return discrete.division(own, operation.name, compute, a, b, widened(own_run))

    return rule


def _ordering(own: Operations, operation: Operation) -> Step:
    name, options, (x,) = operation.name, operation.options, operation.steps
    exact = np.asarray(operation.compute(x.use()))
    if options.get("stable") and not x.inexact:
        return Step(exact)
    is_falling = "max" in name or bool(options.get("descending") or options.get("largest"))
    is_sorted = options.get("sorted", True)
    return discrete.ordering(own.ledger, name, exact, x, options.get("dim"), is_falling, is_sorted)


def _linear(own: Operations, operation: Operation) -> Step:
    floats = [step for step in operation.steps if step.is_float]

    def compute(*values: Array) -> Any:
        left = iter(values)
        return operation.compute(*(next(left) if step.is_float else step.use() for step in operation.steps))

    count = np.abs(compute(*(np.ones_like(step.value) for step in floats)))
    if "avg_pool" in operation.name:  # whose weights add up to 1, or to whatever its divisor makes them
        sides = np.broadcast_to(operation.options.get("kernel_size", 2), 3 if "3d" in operation.name else 2)
        count = np.maximum(count, max(sides.prod(), floats[0].value.size / max(1, count.size)))
    step = own.products(compute, floats, count)
    if (narrow := operation.narrow or own.factors) and operation.name in _SCATTERED.split():
        return own.atomic(step, compute, floats, np.minimum(count, _MOST_ATOMIC), narrow)
    return step


def measured(own: Operations, operation: Operation) -> Step:
    name, steps = operation.library + operation.name, operation.steps
    if not operation.is_float:
        return _stepwise(own, operation)
    return Measured(own, name, operation.compute, steps).step(operation.is_elementwise)


_TABLE: dict[str, Rule] = {
    "add": _arithmetic(np.add),
    "sub subtract": _arithmetic(np.subtract),
    "mul multiply": lambda own, one: own.product(*one.operands()),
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
    "round rint floor ceil trunc sign": _stepwise,
    "floor_divide": _division(lambda a, b: np.where(b == 0, a / b, np.floor_divide(a, b))),
    "trunc_divide": _division(lambda a, b: np.trunc(a / b)),
    "remainder": _division(np.remainder),
    "fmod": _division(np.fmod),
    "argmax argmin argsort argtopk": _ordering,
    "saved_softmax": lambda own, one: saved.softmax(own, one.options["dim"], *one.steps),
    "_softmax_backward_data": lambda own, one: saved.softmax_backward(own, one.options["dim"], *one.steps),
    f"{_PRODUCTS} {_SCATTERED}": _linear,
    " ".join(FUNCTIONS): lambda own, one: own.function(one.name, one.compute, *one.steps),
    " ".join(MOVES): lambda _, operation: moved(operation.compute, operation.steps),
    "where": lambda _, operation: selected(*operation.steps),
}
RULES = {name: rule for names, rule in _TABLE.items() for name in names.split()}


def apply(own: Operations, operation: Operation) -> Step:
    rule = RULES.get(operation.name, measured)
    return (measured if rule is _linear and not operation.is_float else rule)(own, operation)
